"""Modules for SGLang's environment. They import nothing of ours."""

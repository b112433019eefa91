"""The adapter for llama.cpp's server."""

"""Compares two saved outputs, with no engine."""

"""Looks for failures, and makes them small."""

"""Reads a user's `vllm serve` line or launch script, and never runs it."""

from specparity.launch.reader import LaunchScript, read_launch

__all__ = ["LaunchScript", "read_launch"]

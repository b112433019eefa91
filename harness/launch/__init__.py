"""Reads the command, script or deployment file that starts a user's server, and never runs it."""

from specparity.launch.reader import read_launch
from specparity.launch.script import LaunchScript

__all__ = ["LaunchScript", "read_launch"]

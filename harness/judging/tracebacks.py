"""Reads where an engine's exception came from."""

import re
from typing import NamedTuple

_FRAME = re.compile(r'File "(?:[^"\n]*[/\\])?([^"/\\\n]+)", line \d+, in (\S+)')
_LIBRARY = re.compile(r"[/\\](torch|numpy|triton)[/\\]")


class Frame(NamedTuple):
    file: str
    function: str


def frames_of(log: str) -> list[Frame]:
    """Of its last Python traceback, outermost first. A tensor library's are left out: all bugs end there."""
    _, found, last = log.rpartition("Traceback (most recent call last)")
    frames = _FRAME.finditer(last if found else log)
    return [Frame(*frame.groups()) for frame in frames if not _LIBRARY.search(frame[0])]


def raised_in(log: str) -> Frame | None:
    return next(reversed(frames_of(log)), None)

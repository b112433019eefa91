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
    return [Frame(*frame.groups()) for frame in _own_frames(log)]


def raised_in(log: str) -> Frame | None:
    return next(reversed(frames_of(log)), None)


def raising_line(log: str) -> str:
    """The source line that the traceback quotes for `raised_in`."""
    frames = _own_frames(log)
    return frames[-1].string[frames[-1].end() :].lstrip().partition("\n")[0] if frames else ""


def _own_frames(log: str) -> list[re.Match[str]]:
    _, found, last = log.rpartition("Traceback (most recent call last)")
    return [frame for frame in _FRAME.finditer(last if found else log) if not _LIBRARY.search(frame[0])]

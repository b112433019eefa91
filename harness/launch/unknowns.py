"""Text that only running the script would reveal.

A hole is a marker inside an ordinary string, so it travels through variables, joining and word splitting
by itself, and is an error only if it reaches the server's command. It carries that error's message, in hex
between two zero bytes, which no shell value can hold.
"""

import re
from typing import NamedTuple

from specparity.backends import UsageError

_HOLE = re.compile("\0([UX])([0-9a-f]*)\0")
_UNSET = re.compile("\0U[0-9a-f]*\0")
WRITE_IT_OUT = "Write the value into the script, or pass the server's command itself."


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self}: {message}")


def unknown(place: Place, cause: str, way_out: str = WRITE_IT_OUT) -> str:
    return _hole("X", f"{place}: {cause} {way_out}")


def unset(place: Place, name: str) -> str:
    """Empty as far as the shell goes, but a mistake wherever the command needs a value."""
    if name.isdigit():
        return _hole("U", f"{place}: The command needs ${name}, but gets no arguments. {WRITE_IT_OUT}")
    return _hole("U", f"{place}: The command needs ${name}, which is not set. Export it, or give a default.")


def has_hole(text: str) -> bool:
    return "\0" in text


def blank_unset(text: str) -> str:
    return _UNSET.sub("", text)


def is_unknown(text: str) -> bool:
    return has_hole(blank_unset(text))


def is_only_unset(text: str) -> bool:
    return has_hole(text) and not blank_unset(text)


def first_hole(text: str) -> str:
    """The hole that best explains the text, or nothing."""
    match = _HOLE.search(blank_unset(text)) or _HOLE.search(text)
    return match[0] if match else ""


def printable(text: str) -> str:
    return _HOLE.sub("...", text)


def known(text: str) -> str:
    """The text itself, or the error of a hole in it."""
    if hole := first_hole(text):
        raise UsageError(bytes.fromhex(hole[2:-1]).decode())
    return text


def _hole(kind: str, message: str) -> str:
    return f"\0{kind}{printable(message).encode(errors='replace').hex()}\0"

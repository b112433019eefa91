"""Keeps the outputs of a large run on disk, from where each part is read when it is used."""

import contextlib
import dataclasses
import marshal
import os
import struct
import tempfile
import threading
import weakref
from typing import IO, Any

from specparity.backends import Generation, wire

# About 20 MB of outputs.
_TOKENS_IN_MEMORY = 1_000_000
# Judging one output reads each of its parts several times.
_RECENT_PARTS = 12
_LARGE = ("token_ids", "text", "pieces")
#: The offset, the bytes of each large field, and the number of tokens.
_PLACE = struct.Struct("Q4I")
_SMALL = tuple(field.name for field in dataclasses.fields(Generation) if field.name not in _LARGE)


class Spool:
    """A file with no name, which only this process writes and reads. If the disk is full, memory serves."""

    def __init__(self) -> None:
        self._room = _TOKENS_IN_MEMORY
        self._file: IO[bytes] | None = None
        # A checkpoint may be written from another thread.
        self._lock = threading.Lock()
        self._recent: dict[int, Any] = {}

    def keep(self, output: Generation) -> Generation:
        self._room -= len(output.token_ids or ())
        if self._room < 0:
            parts = [marshal.dumps(getattr(output, name)) for name in _LARGE]
            with self._lock, contextlib.suppress(OSError):
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                offset = self._file.seek(0, os.SEEK_END)
                if self._file.write(b"".join(parts)) == sum(map(len, parts)):
                    return _spooled(output, _PLACE.pack(offset, *map(len, parts), length_of(output)), self)
        return output

    def read(self, offset: int, length: int) -> Any:
        with self._lock:
            if offset not in self._recent:
                assert self._file is not None
                if len(self._recent) >= _RECENT_PARTS:
                    self._recent.clear()
                self._file.seek(offset)
                self._recent[offset] = marshal.loads(self._file.read(length))
            return self._recent[offset]


class Deferred:
    """Stands in a document for a part of an output, until that is written."""

    __slots__ = ("_name", "_output")

    def __init__(self, output: Generation, name: str) -> None:
        self._output, self._name = output, name

    def read(self) -> Any:
        return getattr(self._output, self._name)

    def __str__(self) -> str:
        return str(self.read() or "")


def deferred(output: Generation, name: str) -> Any:
    return Deferred(output, name) if isinstance(output, _Spooled) else getattr(output, name)


def length_of(output: Generation) -> int:
    """In tokens. A text that comes with neither ids nor usage counts as one."""
    if isinstance(output, _Spooled):
        return int(_PLACE.unpack(output.place)[-1])
    return len(output.token_ids or ()) or (output.completion_tokens or 1 if output.text else 0)


def shared_if_equal(output: Generation, twin: Generation) -> Generation | None:
    """Nearly all outputs equal their plain twins, and need no memory of their own."""
    if any(getattr(output, name) != getattr(twin, name) for name in _LARGE):
        return None
    if isinstance(twin, _Spooled):
        return _spooled(output, twin.place, twin.spool)
    return dataclasses.replace(output, **{name: getattr(twin, name) for name in _LARGE})


def without_steps(output: Generation) -> Generation:
    if isinstance(output, _Spooled):
        object.__setattr__(slim := _spooled(output, output.place, output.spool), "steps", None)
        return slim
    return dataclasses.replace(output, steps=None)


def in_memory(output: Generation) -> Generation:
    """By way of the wire, which keeps one copy of each id and each piece."""
    if not isinstance(output, _Spooled):
        return output
    loaded: Generation = wire.loads(wire.dumps(dataclasses.replace(output)))
    return loaded


class _Spooled(Generation):
    """Its large fields are unset, so that asking for one comes to `__getattr__`."""

    __slots__ = ("place", "spool")
    place: bytes
    spool: Spool

    def __new__(cls, **fields: Any) -> Any:
        """`dataclasses.replace` gives an ordinary output."""
        return Generation(**fields) if fields else super().__new__(cls)

    def __getattr__(self, name: str) -> Any:
        if name not in _LARGE:
            raise AttributeError(name)
        offset, *lengths, _ = _PLACE.unpack(self.place)
        index = _LARGE.index(name)
        return self.spool.read(offset + sum(lengths[:index]), lengths[index])

    def __eq__(self, other: object) -> bool:
        names = (*_SMALL, *_LARGE)
        return isinstance(other, Generation) and all(getattr(self, n) == getattr(other, n) for n in names)

    def __hash__(self) -> int:
        return hash(dataclasses.replace(self))


def _spooled(output: Generation, place: bytes, spool: Spool) -> Generation:
    spooled = object.__new__(_Spooled)
    for name in _SMALL:
        object.__setattr__(spooled, name, getattr(output, name))
    object.__setattr__(spooled, "place", place)
    object.__setattr__(spooled, "spool", spool)
    return spooled

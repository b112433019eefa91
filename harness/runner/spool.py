"""Keeps a large run's outputs and results on disk."""

import contextlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple, TypeVar, overload

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
# About 50 MB of outputs.
_TOKENS_IN_MEMORY = 2_000_000


class _Place(NamedTuple):
    offset: int
    length: int


class Spool:
    """A file with no name, which only this process writes and reads. If the disk is full, memory serves."""

    def __init__(self) -> None:
        self._room = _TOKENS_IN_MEMORY
        self._file: IO[bytes] | None = None

    @property
    def is_used(self) -> bool:
        return self._file is not None

    def put(self, value: _Value, tokens: int) -> _Value | _Place:
        self._room -= tokens
        if self._room < 0 and tokens:
            with contextlib.suppress(OSError):
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                data, offset = pickle.dumps(value), self._file.seek(0, os.SEEK_END)
                if self._file.write(data) == len(data):
                    return _Place(offset, len(data))
        return value

    def get(self, kept: _Value | _Place) -> _Value:
        if not isinstance(kept, _Place):
            return kept
        assert self._file is not None
        self._file.seek(kept.offset)
        value: _Value = pickle.loads(self._file.read(kept.length))
        return value


class SpooledDict(Mapping[_Key, _Value]):
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._kept: dict[_Key, _Value | _Place] = {}

    def put(self, key: _Key, value: _Value, tokens: int) -> None:
        """A value of no `tokens` stays in memory."""
        self._kept[key] = self._spool.put(value, tokens)

    def __getitem__(self, key: _Key) -> _Value:
        return self._spool.get(self._kept[key])

    def __contains__(self, key: object) -> bool:
        return key in self._kept

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)


class LazySequence(Sequence[_Value]):
    def __init__(self, length: int, item: Callable[[int], _Value]) -> None:
        self._indices, self._item = range(length), item

    @overload
    def __getitem__(self, index: int) -> _Value: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_Value]: ...
    def __getitem__(self, index: int | slice) -> _Value | Sequence[_Value]:
        chosen = self._indices[index]
        return tuple(map(self._item, chosen)) if isinstance(chosen, range) else self._item(chosen)

    def __len__(self) -> int:
        return len(self._indices)

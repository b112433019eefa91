"""Keeps the part of the cache that can be made again within a size, least recently used out first.

Only what bears our own names is ever removed, since the cache may be any folder of the user's.
"""

import contextlib
import math
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from . import holds
from .errors import UsageError

VARIABLE = "SPECPARITY_CACHE_GB"
DEFAULT_GB = 20.0
PLAIN, MODELS = "plain", "models"
#: What a file and a model are called until they are whole.
WRITING, BUILDING = ".writing-", ".building-"
_MODEL = re.compile(r"(tiny_model|\w+_copy|\w+_head)-[0-9a-f]{16}")
_SHARD, _RESULT = re.compile("[0-9a-f]{2}"), re.compile("[0-9a-f]{62}")
_BLOCK = 4096
# A sweep frees this share of the bound, so that the next is far off. However large the models in use are,
# all else may keep the same share.
_SLACK = 0.2
# No writer of one small file is still at work after this long.
_ABANDONED_SECONDS = 3600


class _Entry(NamedTuple):
    used: float
    blocks: int
    path: Path


def bound_of(root: Path) -> "CacheBound":
    """Raises UsageError if the variable is not a size."""
    return _shared(root, _bound_in_blocks())


@cache
def _shared(root: Path, blocks: float) -> "CacheBound":
    return CacheBound(root, blocks)


class CacheBound:
    """The size is known without a walk: writers append a byte to one file for each block that they add."""

    def __init__(self, root: Path, blocks: float) -> None:
        self._root = root
        self._blocks = blocks
        self._tally = root / ".blocks"
        #: What the models in use came to at the last sweep, in blocks.
        self._held = 0

    def count(self, size: int) -> None:
        """Before the bytes are in place, so that a kill leaves the tally too high and never too low."""
        # Only a sweep makes the tally, which then covers what was there before.
        existing = os.O_WRONLY | os.O_APPEND
        with contextlib.suppress(OSError), os.fdopen(os.open(self._tally, existing), "ab") as tally:
            tally.write(bytes(_blocks(size)))

    def trim(self) -> None:
        bound, tallied = self._blocks, self._tallied()
        due = tallied is None or tallied > max(bound, self._held + 2 * _SLACK * bound)
        if due and os.access(self._root, os.W_OK):
            left = self._sweep(bound)
            with contextlib.suppress(OSError), self._tally.open("ab") as tally:
                added_meanwhile = max((self._tallied() or 0) - (tallied or 0), 0)
                tally.truncate(left + added_meanwhile)

    def _tallied(self) -> int | None:
        with contextlib.suppress(OSError):
            return self._tally.stat().st_size
        return None

    def _sweep(self, bound: float) -> int:
        """Returns the blocks that are left."""
        remove_leftovers(self._root / MODELS)
        models = sorted(_models(self._root / MODELS))
        entries = sorted([*models, *_results(self._root / PLAIN)])
        left = sum(entry.blocks for entry in entries)
        self._held = sum(model.blocks for model in models if _is_held(model.path))
        goal = max((1 - _SLACK) * bound, self._held + _SLACK * bound) if left > bound else left
        for entry in entries:
            if left <= goal:
                break
            with contextlib.suppress(OSError):
                _remove(entry.path)
                left -= entry.blocks
        return left


def building_folder(models: Path) -> Path:
    """A new name. Whatever has such a name and is not held is a leftover."""
    return models / f"{BUILDING}{secrets.token_hex(8)}"


def remove_leftovers(models: Path) -> None:
    """The half-made models of killed runs, and the lock files of folders that are gone."""
    for name in {path.name for path in (*_listing(models), *_listing(models / holds.LOCKS))}:
        folder = models / name
        if name.startswith(BUILDING) or (_MODEL.fullmatch(name) and not folder.exists()):
            with contextlib.suppress(OSError), holds.unheld(folder):
                if name.startswith(BUILDING):
                    shutil.rmtree(folder, ignore_errors=True)


def size_on_disk(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                size += _BLOCK * _blocks(Path(parent, name).lstat().st_size)
    return size


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def _bound_in_blocks() -> float:
    text = os.environ.get(VARIABLE, "").strip()
    with contextlib.suppress(ValueError):
        if (gigabytes := float(text or DEFAULT_GB)) > 0:
            return gigabytes * 1e9 / _BLOCK
    raise UsageError(f"{VARIABLE} takes a number of gigabytes above 0, such as 20 or 0.5, not {text!r}.")


def _models(folder: Path) -> Iterator[_Entry]:
    for path in _listing(folder):
        if _MODEL.fullmatch(path.name):
            with contextlib.suppress(OSError):
                yield _Entry(path.stat().st_mtime, _blocks(size_on_disk(path)), path)


def _results(folder: Path) -> Iterator[_Entry]:
    """It removes what killed writers have left, on its way."""
    shards = (shard for shard in _listing(folder) if _SHARD.fullmatch(shard.name))
    for path in (path for shard in shards for path in _listing(shard)):
        with contextlib.suppress(OSError):
            status = path.stat()
            if _RESULT.fullmatch(path.name):
                yield _Entry(status.st_mtime, _blocks(status.st_size), path)
            elif path.name.startswith(WRITING) and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)


def _is_held(model: Path) -> bool:
    with contextlib.suppress(OSError), holds.unheld(model):
        return False
    return True


def _remove(path: Path) -> None:
    if not _MODEL.fullmatch(path.name):
        path.unlink(missing_ok=True)
        return
    # By way of a rename, so that a kill leaves no half of a model under its name.
    scrap = building_folder(path.parent)
    with holds.unheld(path), contextlib.suppress(FileNotFoundError):
        path.rename(scrap)
    shutil.rmtree(scrap, ignore_errors=True)


def _listing(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(folder.iterdir())
    return []


def _blocks(size: int) -> int:
    return math.ceil(size / _BLOCK)

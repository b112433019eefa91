"""Tells other processes that a folder is in use. A hold ends with its process, however that ends."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

#: Beside the folders. It has a lock file for each, under the same name.
LOCKS = ".held"
_kept: dict[Path, int] = {}


def hold(folder: Path) -> None:
    """Until this process exits, since a path is used long after it was given out. It need not exist yet."""
    # Nothing is removed from a cache that cannot be written.
    with contextlib.suppress(OSError):
        if folder not in _kept or not _is_current(_kept[folder], folder):
            _kept[folder] = _lock(folder, alone=False)


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    descriptor = _lock(folder, alone=False)
    try:
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def unheld(folder: Path) -> Iterator[None]:
    """Raises OSError if it is held. Within this, whoever wants to hold it waits."""
    descriptor = _lock(folder, alone=True)
    if sys.platform == "win32":
        # There a file that another process has open cannot be deleted.
        os.close(descriptor)
        _lock_file(folder).unlink()
        yield
    else:
        try:
            yield
            _lock_file(folder).unlink()
        finally:
            os.close(descriptor)


def _lock(folder: Path, *, alone: bool) -> int:
    _lock_file(folder).parent.mkdir(parents=True, exist_ok=True)
    while True:
        descriptor = os.open(_lock_file(folder), os.O_RDWR | os.O_CREAT, 0o666)
        try:
            if sys.platform != "win32":
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        except OSError:
            # On a file system without locks nobody gets one alone, so everything counts as held.
            if alone:
                os.close(descriptor)
                raise
        if _is_current(descriptor, folder):
            return descriptor
        os.close(descriptor)


def _is_current(descriptor: int, folder: Path) -> bool:
    """The file may have been deleted while we waited for it."""
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), _lock_file(folder).stat())
    return False


def _lock_file(folder: Path) -> Path:
    return folder.parent / LOCKS / folder.name

"""Decides whether a folder may be installed into.

A marker file says that the folder is ours. It is empty until the install has finished, and then holds
the stamp.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from .environment import Environment, InstallError, say

MARKER = ".specparity-vllm"


def is_complete(environment: Environment, stamp: str) -> bool:
    marker = environment.folder / MARKER
    return environment.python.exists() and marker.is_file() and marker.read_bytes() == stamp.encode()


def mark_complete(environment: Environment, stamp: str) -> None:
    (environment.folder / MARKER).write_bytes(stamp.encode())


@contextmanager
def claim(environment: Environment, stamp: str) -> Iterator[bool]:
    """Locks and empties the folder. Gives False if another call has finished the install meanwhile."""
    folder, marker = environment.folder, environment.folder / MARKER
    if folder.exists() and (not folder.is_dir() or (any(folder.iterdir()) and not marker.is_file())):
        raise InstallError(
            f"{folder} holds files that this script did not write. Give a new or empty folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with marker.open("ab") as lock:
        _wait_for(lock)
        if is_complete(environment, stamp):
            yield False
            return
        lock.truncate(0)
        for path in set(folder.iterdir()) - {marker}:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        yield True


def _wait_for(lock: IO[bytes]) -> None:
    """Without a lock, an install in progress would look like an interrupted one."""
    # Windows has no fcntl, and must get as far as the message that says what is needed.
    import fcntl

    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        say("Waiting for another install into this folder.")
        fcntl.flock(lock, fcntl.LOCK_EX)

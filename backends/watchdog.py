"""Kills all that a command has started: when asked, or, run as a script, when its parent has died.

A process can leave its group with setsid, lose its parent and overwrite its environment. So on Linux the
command is also marked, with a resource limit that no process reaches and that all its offspring inherit.
"""

import contextlib
import os
import select
import signal
import sys

if sys.platform == "linux":
    import resource

# In microseconds of real-time scheduling: nine years and up.
_LOWEST_MARK = 2**48
_PARENT_CHECK_SECONDS = 1.0


def new_mark() -> int:
    return _LOWEST_MARK + int.from_bytes(os.urandom(6), "big")


def set_mark(pid: int, mark: int | None) -> None:
    """None is for a process that must outlive the command which started it. `pid` 0 is this one."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            soft, hard = resource.prlimit(pid, resource.RLIMIT_RTTIME)
            # A real limit is the user's, and stays.
            if not 0 <= soft < _LOWEST_MARK:
                resource.prlimit(pid, resource.RLIMIT_RTTIME, (hard if mark is None else mark, hard))


def kill_all(leader: int, mark: int) -> None:
    if sys.platform == "win32":
        import subprocess

        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
        return
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    killed: set[int] = set()
    # Again and again, since one may have forked just before it was killed.
    while strays := _marked(mark) - killed:
        killed |= strays
        for pid in strays:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _marked(mark: int) -> set[int]:
    found: set[int] = set()
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
                with contextlib.suppress(OSError):
                    if resource.prlimit(pid, resource.RLIMIT_RTTIME)[0] == mark:
                        found.add(pid)
    return found


def _watch(parent: int, mark: int) -> None:
    """Our input gives the command's process id, and ends when the parent dies, however it dies."""
    if not (leader := sys.stdin.readline()):
        return
    if sys.platform == "win32":
        sys.stdin.read()
    else:
        # A fork of the parent would hold our input open.
        while os.getppid() == parent and not select.select([0], [], [], _PARENT_CHECK_SECONDS)[0]:
            pass
    kill_all(int(leader), mark)


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))

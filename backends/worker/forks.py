"""The harness's side of a fork server.

Importing an engine takes longer than loading a small model, and a search starts many. A forked worker
is as clean as a new one, since the server never loads a model.
"""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..process import ProcessGroup

# A driver that an import has initialised does not survive a fork.
_ACCELERATORS = ("nvidiactl", "kfd", "dxg", "davinci_manager", "accel", "accel0", "neuron0", "dri/renderD128")
# Each holds an engine's imports in memory. A run needs two: the engine's and the model builder's.
_MOST_SERVERS = 4
# A cold import from a network disk. After that a worker is started in the ordinary way.
_IMPORT_SECONDS = 120.0

_servers: dict[object, "_ForkServer"] = {}
_users = 0
_lock = threading.RLock()


@contextlib.contextmanager
def shared_imports() -> Iterator[None]:
    """Workers that start within this share their imports. It ends, so that they never go stale."""
    global _users
    with _lock:
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            while _servers and not _users:
                _servers.popitem()[1].close()


def fork_worker(command: Sequence[str], env: Mapping[str, str], preload: str) -> "ForkedProcess | None":
    """None where forking is not safe, or did not work."""
    if not _users or not may_fork(env):
        return None
    settings = sorted(item for item in env.items() if item[0] != "PYTEST_CURRENT_TEST")
    key = (*command, preload, Path.cwd(), *settings)
    with _lock:
        known = _servers.pop(key, None)
        server = _servers[key] = known or _ForkServer(command, env, preload)
        if len(_servers) > _MOST_SERVERS:
            _servers.pop(next(iter(_servers))).close()
        return server.fork()


def may_fork(env: Mapping[str, str]) -> bool:
    wanted = env.get("SPECPARITY_NO_FORK", "0") in ("", "0")
    return wanted and sys.platform == "linux" and not any(Path("/dev", n).exists() for n in _ACCELERATORS)


class _ForkServer:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], preload: str) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            line = [*command, str(theirs.fileno()), preload]
            self._group = ProcessGroup(line, env, piped=False, pass_fds=[theirs.fileno()])

    def fork(self) -> "ForkedProcess | None":
        (their_input, own_input), *outputs = (os.pipe() for _ in range(4))
        theirs = [their_input, *(writing for _, writing in outputs)]
        process = ForkedProcess(own_input, *(reading for reading, _ in outputs))
        try:
            try:
                with contextlib.suppress(OSError):
                    socket.send_fds(self._requests, [b"."], theirs)
            finally:
                for descriptor in theirs:
                    os.close(descriptor)
            process.await_start()
        finally:
            if not process.pid:
                process.abandon()
                self.close()
        return process if process.pid else None

    def close(self) -> None:
        self._requests.close()
        self._group.end()


class ForkedProcess:
    """As much of a Popen as a ProcessGroup needs, for a process that is not our child."""

    def __init__(self, stdin: int, stdout: int, stderr: int, status: int) -> None:
        self.stdin = os.fdopen(stdin, "wb")
        self.stdout = os.fdopen(stdout, "rb")
        self.stderr = os.fdopen(stderr, "rb")
        self._status = os.fdopen(status, "rb", buffering=0)
        self.pid = 0
        self.returncode: int | None = None

    def await_start(self) -> None:
        if self._readable(_IMPORT_SECONDS):
            self.pid = int(self._status.readline() or 0)

    def abandon(self) -> None:
        for stream in (self.stdin, self.stdout, self.stderr, self._status):
            stream.close()

    def terminate(self) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not self._readable(timeout):
                raise subprocess.TimeoutExpired("worker", timeout or 0)
            with self._status:
                self.returncode = int(self._status.readline() or -signal.SIGKILL)
        return self.returncode

    def _readable(self, timeout: float | None) -> bool:
        poller = select.poll()
        poller.register(self._status, select.POLLIN)
        return bool(poller.poll(None if timeout is None else 1000 * timeout))

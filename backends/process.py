"""A child process that cannot outlive us, and whose output cannot block or flood us."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import IO, Any, Protocol

from . import watchdog

LOG_LINES_KEPT = 400
LOG_LINE_BYTES = 2000
# A process that is stuck in a driver does not die even of SIGKILL.
DYING_SECONDS = 30.0


def _own_group() -> int:
    return int(getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0))


class _Process(Protocol):
    pid: int
    returncode: Any
    stdin: Any
    stdout: Any
    stderr: Any

    def poll(self) -> int | None: ...

    def terminate(self) -> None: ...

    def wait(self, timeout: float | None = None) -> int: ...


class ProcessGroup:
    """A command and all that it starts. With `piped`, its stdin and stdout are the caller's to use."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        piped: bool,
        folder: str | None = None,
        pass_fds: Sequence[int] = (),
        started: _Process | None = None,
    ) -> None:
        """`started` is the command, if it runs already as the leader of a group."""
        self._log: deque[bytes] = deque(maxlen=LOG_LINES_KEPT)
        self._ended = False
        self._mark = watchdog.new_mark()
        # A process of its own, because a thread in the child would never run while the engine hangs in
        # native code. It comes first, so that the command is not left unwatched while it starts.
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", watchdog.__file__, str(os.getpid()), str(self._mark)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=_own_group(),
        )
        # We may be part of such a group ourselves.
        watchdog.set_mark(self._watchdog.pid, None)
        try:
            self.process: _Process = started or subprocess.Popen(
                command,
                env=env,
                cwd=folder,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if piped else subprocess.STDOUT,
                pass_fds=pass_fds,
                start_new_session=True,
                creationflags=_own_group(),
            )
        except BaseException:
            self._end_watchdog()
            raise
        watchdog.set_mark(self.process.pid, self._mark)
        assert self._watchdog.stdin is not None
        with contextlib.suppress(OSError):
            self._watchdog.stdin.write(b"%d\n" % self.process.pid)
        log = self.process.stderr if piped else self.process.stdout
        self._log_reader = threading.Thread(target=self._keep_log, args=(log,), daemon=True)
        self._log_reader.start()

    def _keep_log(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(LOG_LINE_BYTES):
                self._log.append(line)

    def log_tail(self, lines: int = 20) -> str:
        return b"".join(list(self._log)[-lines:]).decode(errors="replace").strip()

    def describe_exit(self) -> str:
        code = self.process.returncode
        if code is None or code >= 0:
            return f"exited with status {code}"
        with contextlib.suppress(ValueError):
            name = signal.Signals(-code).name
            return f"was killed by {name}" + (" (often: out of memory)" if name == "SIGKILL" else "")
        return f"was killed by signal {-code}"

    def end(self, grace: float = 0.0) -> None:
        """Give the command `grace` seconds to exit by itself, then kill whatever is left."""
        if self._ended:
            return
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
        finally:
            self._ended = True
            watchdog.kill_all(self.process.pid, self._mark)
            self._end_watchdog()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(DYING_SECONDS)
            self._log_reader.join(timeout=1)

    def _end_watchdog(self) -> None:
        self._watchdog.kill()
        self._watchdog.communicate()

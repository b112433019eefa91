"""The harness's side of a worker."""

import contextlib
import os
import queue
import shutil
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from .. import wire
from ..errors import EngineError, UsageError
from ..process import ProcessGroup
from ..registry import BUILT_IN
from ..values import Failure, FailureKind
from . import patience
from .forks import fork_worker
from .replies import read_replies

LOADER = Path(__file__).with_name("loader.py")
# Creating the served object imports no engine, so a worker that needs longer is stuck.
CREATE_SECONDS = 60.0
EXIT_SECONDS = 5.0
# A worker's children can hold its pipe open after it has died, so we also look at the process.
POLL_SECONDS = 0.2


class MissingModulesError(UsageError):
    def __init__(self, modules: Sequence[str], python: str) -> None:
        super().__init__(f"{python} has no {' and no '.join(modules)}.")


def find_python(python: str | None) -> str:
    """An absolute path with its links kept, since a virtual environment is found through its link."""
    if python is None:
        return sys.executable
    given = Path(python).expanduser()
    # Path drops the ./ that marks a file in this folder, so a bare name is looked up as it was typed.
    for candidate in (python, given, given / "bin" / "python", given / "Scripts" / "python.exe"):
        if found := shutil.which(str(candidate)):
            return str(Path(found).absolute())
    raise UsageError(f"--python {python}: no such interpreter. Give the path of an environment's python.")


class Worker:
    """An object that lives in another process, perhaps under another interpreter."""

    def __init__(
        self,
        python: str | None,
        env: Mapping[str, str],
        preload: str | None = None,
        unset: Sequence[str] = (),
    ) -> None:
        self.python = find_python(python)
        command = [self.python, str(LOADER)]
        variables = {name: value for name, value in os.environ.items() if name not in unset} | dict(env)
        try:
            forked = fork_worker(command, variables, preload) if preload else None
            self._group = ProcessGroup(command, variables, piped=True, started=forked)
        except (OSError, ValueError) as error:
            raise UsageError(f"{self.python} does not run: {error}. Check --python and --env.") from error
        self._replies: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
        self._latest_call = 0
        self._calls: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._busy = False
        process = self._group.process
        threading.Thread(target=self._read_replies, args=(process.stdout,), daemon=True).start()
        threading.Thread(target=self._write_calls, args=(process.stdin,), daemon=True).start()

    def create(self, target: str, location: Path, requires: Sequence[str], *arguments: object) -> None:
        """Make `module:Class` there. `location` is the file or folder of its top-level module."""
        try:
            missing = self.call("create", target, str(location), requires, *arguments, timeout=CREATE_SECONDS)
        except EngineError as error:
            raise UsageError(
                f"The worker does not start under {self.python}: {error}. "
                f"--python must name Python 3.10 or later.\n{error.failure.log}".strip()
            ) from error
        if missing:
            raise MissingModulesError(missing, self.python)

    def call(self, method: str, *arguments: object, timeout: float) -> Any:
        """Raises UsageError or EngineError. After a hang or a death the worker is gone."""
        self._busy = True
        self._latest_call += 1
        self._calls.put(wire.dumps([self._latest_call, method, arguments]).encode() + b"\n")
        began = time.monotonic()
        reply = self._await_reply(method, timeout)
        patience.note_answer(time.monotonic() - began)
        try:
            kind, content = wire.loads(reply)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise self._give_up("crash", "the engine's reply is garbled, or too large") from None
        self._busy = False
        if kind == "usage":
            raise UsageError(content)
        if kind == "failure":
            raise EngineError(content)
        return content

    def log_tail(self, lines: int = 20) -> str:
        return self._group.log_tail(lines)

    @property
    def busy(self) -> bool:
        """Whether a call was left unanswered, as by Ctrl-C."""
        return self._busy

    def close(self) -> None:
        self._calls.put(None)
        self._group.end(grace=0 if self._busy else EXIT_SECONDS)

    def _await_reply(self, method: str, timeout: float) -> bytes:
        began = time.monotonic()
        while True:
            exited = self._group.process.poll() is not None
            with contextlib.suppress(queue.Empty):
                number, reply = self._replies.get(timeout=min(POLL_SECONDS, timeout))
                # Another is the answer to a call that was left by Ctrl-C.
                if number == self._latest_call:
                    return reply
                continue
            if exited:
                raise self._give_up("crash", f"the engine's process {self._group.describe_exit()}")
            # It can grow while we wait, when the other side answers.
            limit = patience.time_limit(method, timeout)
            if time.monotonic() - began > limit:
                raise self._give_up("hang", f"no answer in {limit:g} s (--timeout sets the limit)")

    def _give_up(self, kind: FailureKind, message: str) -> EngineError:
        self.close()
        return EngineError(Failure(kind=kind, message=message, log=self.log_tail()))

    def _read_replies(self, stream: IO[bytes]) -> None:
        with stream:
            for reply in read_replies(stream, lambda: self._latest_call):
                self._replies.put(reply)

    def _write_calls(self, stream: IO[bytes]) -> None:
        # In a thread, because a write to a worker that has stopped reading blocks.
        with contextlib.suppress(OSError), stream:
            while (call := self._calls.get()) is not None:
                stream.write(call)
                stream.flush()


def missing_engine(error: MissingModulesError, backend: str) -> UsageError:
    install = f"specparity's `{backend}` extra (in a clone: pip install '.[{backend}]')"
    return UsageError(
        f"The {backend} backend cannot run: {error} Install {install if backend in BUILT_IN else 'it'}, "
        "or point --python at an environment that has the engine."
    )

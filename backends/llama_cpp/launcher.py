"""Runs `llama-server` on loopback, and says why it has stopped."""

import contextlib
import re
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import replace

from ..errors import EngineError, UsageError
from ..http.launching import LaunchedServer
from ..values import Failure
from .program import Program

# For a server that has dropped its connections to finish dying.
EXIT_SECONDS = 1.0
_LOG_LINES = 30
_PREFIX = re.compile(r"^[\d.]+ [DIWE] |\x1b\[[0-9;]*m|\S*/(?=[\w.-]+\.(?:c|cpp|cu|h|m):\d+)")
_CAUSE = re.compile(
    r"GGML_ASSERT|GGML_ABORT|fatal error|what\(\):|\.(?:c|cpp|cu|m):\d+: |\berror\b|failed to"
)
_OUT_OF_MEMORY = re.compile(r"out of memory|(failed|unable) to allocate|bad_alloc", re.IGNORECASE)
_MISTAKE = re.compile(
    r"error while handling argument|error: invalid (argument|parameter)|corrupted or incomplete"
)
_DECLINES = re.compile(r"failed to initialize speculative|speculative decoding not supported")


class LaunchedLlama(LaunchedServer):
    def __init__(self, program: Program, flags: Sequence[str], patience: float) -> None:
        """Returns once the server is up. Raises EngineError if it exits or takes too long."""
        self.program = program
        #: What has killed the server or left it stuck.
        self.fatal: Failure | None = None
        self._explaining = threading.Lock()
        super().__init__([str(program.path), *flags], program.env, "LLAMA_API_KEY", None)
        if self.comes_up(patience):
            return
        failure = self.explain(Failure(kind="hang", message=f"not up after {patience:g} s"))
        self.stop()
        if _MISTAKE.search(failure.message):
            raise UsageError(f"llama-server does not start: {failure.message}")
        # It has given up in good order, as with a drafter that it cannot load, and has not been killed.
        declined = self._group.process.returncode == 1 and not _OUT_OF_MEMORY.search(failure.message)
        raise EngineError(replace(failure, kind="refused") if declined else failure)

    def declines(self) -> str | None:
        """What the server gave as its reason not to speculate."""
        return next((line for line in self._lines() if _DECLINES.search(line)), None)

    def explain(self, failure: Failure, *, answered: bool = False) -> Failure:
        """Adds the log. If the server has exited, that is the failure."""
        if "Context size has been exceeded" in failure.message:
            # Slots that share a cache have filled it, which drafts do a little sooner.
            return replace(failure, kind="refused")
        with self._explaining:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._group.process.wait(0 if answered else EXIT_SECONDS)
            if exited := self.has_exited():
                # This waits for the last of the log.
                self.stop()
                failure = Failure(kind="crash", message=self._cause_of_exit())
            failure = replace(failure, log="\n".join(self._lines()[-_LOG_LINES:]))
            if exited or failure.kind == "hang":
                self.fatal = failure
        return failure

    def _cause_of_exit(self) -> str:
        """Its first complaint since it last took up a request."""
        lines = self._lines()
        working = [n for n, line in enumerate(lines) if "launch_slot" in line]
        causes = [line for line in lines[max(working, default=0) :] if _CAUSE.search(line)]
        message = ": ".join([f"the server {self._group.describe_exit()}", *causes[:1]])
        return f"out of memory ({message})" if any(map(_OUT_OF_MEMORY.search, causes)) else message

    def stop(self) -> None:
        self._group.end()

    def _lines(self) -> list[str]:
        lines = self.log().splitlines()
        return [" ".join(_PREFIX.sub("", line).split()) for line in lines if line.strip()]

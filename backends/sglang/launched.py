"""SGLang's server, launched on loopback for `--launch`."""

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ..errors import EngineError, RefusedError, UsageError
from ..http.answers import DEFAULT_CONCURRENCY, AnsweredError
from ..http.launching import LaunchedServer
from ..http.standalone import KEY_VARIABLE, Reply, together
from ..http.transport import Transport
from ..values import Failure, Request, Setup
from . import settings
from .failures import IN_SCHEDULER
from .local import LocalEngine
from .remote import ask_server

_SHUTDOWN_SECONDS = 10.0
# SGLang takes a key only as a flag, and other users can read a command line.
_MAIN = (
    f"import os, runpy, sys; sys.path.pop(0); sys.argv += ['--api-key=' + os.environ.pop({KEY_VARIABLE!r})]; "
    "runpy.run_module('sglang.launch_server', run_name='__main__', alter_sys=True)"
)
_BAD_FLAG = re.compile(r"^(?:sglang serve|\S+\.py): error: (.*)", re.MULTILINE)
_DECLINED = re.compile(r"^(?:Value|Assertion|NotImplemented)Error\b.*", re.MULTILINE)


class _Server(LaunchedServer):
    def stop(self) -> None:
        self._group.process.terminate()
        self._group.end(grace=_SHUTDOWN_SECONDS)

    def fatal(self, failure: Failure) -> EngineError:
        """Its log becomes the worker's, where the adapter's `explain` looks for the cause."""
        self._group.end()
        print(self.log(), file=sys.stderr, flush=True)
        return EngineError(failure)


class LaunchedEngine(LocalEngine):
    """It reads the checkpoint as the engine in process does, so that needs no start."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._server: _Server | None = None
        self._lost: Failure | None = None

    def together(self, work: Callable[[Request], Reply], requests: Sequence[Request]) -> list[Reply]:
        assert self._server is not None
        try:
            return together(work, requests, max(DEFAULT_CONCURRENCY, min(len(requests), self._batch)))
        finally:
            if self._lost:
                raise self._server.fatal(self._lost)

    def ask(self, body: Mapping[str, Any]) -> list[Any]:
        if self._lost:
            raise EngineError(self._lost)
        try:
            return ask_server(self._transport, body)
        except EngineError as error:
            if not isinstance(error, AnsweredError) and error.failure.kind != "refused":
                self._lost = self._lost or error.failure
            raise

    def stop(self) -> None:
        if self._server is not None:
            self._server.stop()

    def _load(self, speculation: Mapping[str, Any]) -> Mapping[str, Any]:
        setup = self._setup
        flags = settings.as_command(setup, {**self._arguments, **speculation})
        self._server = server = _Server([sys.executable, "-c", _MAIN, *flags], os.environ, KEY_VARIABLE, None)
        if server.comes_up(setup.start_timeout):
            self._transport = Transport(server.url, server.key, setup.timeout, retried=())
            self._batch: int = self._arguments["max_running_requests"]
            return dict(self._transport.json("/server_info"))
        if not server.has_exited():
            raise server.fatal(Failure(kind="hang", message=f"not up after {setup.start_timeout:g} s"))
        exited = server.fatal(Failure(kind="crash", message="the server exited before it was up"))
        log = server.log()
        if flag := _BAD_FLAG.search(log):
            raise UsageError(f"SGLang does not take the command: {flag[1]}")
        if speculation and IN_SCHEDULER not in log and (reasons := _DECLINED.findall(log)):
            raise RefusedError(f"SGLang declines the spec: {reasons[-1]}")
        raise exited

    def _check_arguments(self, arguments: Collection[str], given: Collection[str]) -> None:
        """The server judges these, since it has flags that are no argument of the engine."""

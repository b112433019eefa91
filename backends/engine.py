"""An adapter as the harness sees it: in a worker, with time limits, and failures as values."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import TracebackType
from typing import Any

from . import fingerprint
from .errors import EngineError, UsageError, last_lines
from .full_disk import tells_of_full_disk
from .process import LOG_LINES_KEPT
from .redaction import Redactor
from .registry import adapter_location, find_backend
from .values import (
    REQUESTS_PER_TIMEOUT,
    Counters,
    Distribution,
    EngineInfo,
    Failure,
    Generation,
    Message,
    ModelInfo,
    Request,
    Setup,
    Spec,
    TokenScore,
    Trace,
)
from .worker.client import MissingModulesError, Worker, missing_engine

STOP_SECONDS = 20.0
_NO_LOGPROBS = Failure(kind="refused", message="the adapter gives no logprobs of its outputs")


class Engine:
    """One launch. It is described at once, started once, and closed by a crash or hang that it raises.

    All that the engine says passes through here, and loses its secrets on the way.
    """

    def __init__(self, setup: Setup, known: ModelInfo | None = None) -> None:
        """`known` is what an earlier launch of the setup has described."""
        self._backend = backend = find_backend(setup.backend)
        self.independent_requests = backend.independent_requests
        # A client keeps time limits of its own for each HTTP request, so ours is only a backstop.
        self.timeout = 2 * setup.start_timeout if backend.is_client else setup.timeout
        self._start_timeout = max(setup.start_timeout, self.timeout)
        self._worker = (
            Worker(None, {})
            if backend.is_client
            else Worker(setup.python, setup.env, backend.preload, setup.unset_env)
        )
        self._redactor = Redactor(setup)
        self._created = self.closed = False
        self.info: EngineInfo | None = None
        self._loaded: tuple[fingerprint.Signature, ...] = ()
        #: Generated or scored so far.
        self.requests = 0
        #: Those that a gateway failed, and that were sent again.
        self.retries = 0
        try:
            target = f"{backend.__module__}:{backend.__qualname__}"
            self._worker.create(target, adapter_location(backend), backend.requires, setup)
            self._created = True
            self.model: ModelInfo = known if known and backend.is_client else self._prepare("describe")
        except BaseException as error:
            self.close()
            if isinstance(error, MissingModulesError):
                raise missing_engine(error, setup.backend) from error
            if isinstance(error, UsageError):
                raise UsageError(self._redactor.known(str(error))) from None
            raise

    def encode(
        self, prompt: str | Sequence[Message], options: Mapping[str, Any] | None = None
    ) -> tuple[int, ...]:
        self._redactor.learn_request(options or {})
        return tuple(self._prepare("encode", prompt, options or {}))

    def pin(self, specs: Sequence[Spec]) -> Setup | None:
        """The setup that both sides must use beside `specs`, if it is another one. This engine takes it."""
        setup: Setup | None = self._prepare("_pin", specs)
        if setup is not None:
            self.model = self._prepare("describe")
        return setup

    def import_path(self) -> str:
        """Changes with the code that the engine could import from outside its installed packages."""
        return str(self._prepare("import_path"))

    def check_spec(self, spec: Spec) -> None:
        self._prepare("check_spec", spec)

    def check_request(self, request: Request) -> None:
        self._redactor.learn_request(request.options)
        self._prepare("check_request", request)

    def start(self, spec: Spec | None) -> EngineInfo:
        """Raises EngineError if the engine crashes, hangs or refuses."""
        info: EngineInfo = self._call("start", spec, timeout=self._start_timeout)
        self.info = info
        return info

    def generate(self, requests: Sequence[Request], *, logprobs: bool = False) -> list[Generation | Failure]:
        self.requests += len(requests)
        limit = self.timeout * math.ceil(len(requests) / REQUESTS_PER_TIMEOUT)
        method = "generate_with_logprobs" if logprobs else "generate"
        for request in requests:
            if request.options:
                self._redactor.learn_request(request.options)
        try:
            outputs = self._call(method, requests, timeout=limit) or [_NO_LOGPROBS] * len(requests)
        except EngineError as error:
            return [error.failure] * len(requests)
        self.retries += sum(isinstance(output, Generation) and output.retried for output in outputs)
        return [
            self._fit_to_show(output) if isinstance(output, Failure) else _until_aborted(request, output)
            for request, output in zip(requests, outputs, strict=True)
        ]

    def score(self, request: Request, token_ids: Sequence[int]) -> tuple[TokenScore, ...] | None:
        return self._scores("score", request, token_ids)

    def follow(self, request: Request, token_ids: Sequence[int]) -> tuple[TokenScore, ...] | None:
        return self._scores("follow", request, token_ids)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> tuple[Distribution, ...] | None:
        return self._scores("distributions", request, token_ids)

    def drafter_distributions(
        self, request: Request, token_ids: Sequence[int]
    ) -> tuple[Distribution, ...] | None:
        return self._scores("drafter_distributions", request, token_ids)

    def trace(self, requests: Sequence[Request], index: int, token_ids: Sequence[int]) -> Trace | None:
        """Raises EngineError."""
        limit = self.timeout * (2 + math.ceil(len(requests) / REQUESTS_PER_TIMEOUT))
        trace: Trace | None = self._call("trace", requests, index, token_ids, timeout=limit)
        return trace

    def counters(self) -> Counters | None:
        with contextlib.suppress(EngineError):
            counters: Counters | None = self._call("counters", timeout=self.timeout)
            return counters
        return None

    def loaded_files(self) -> Sequence[fingerprint.Signature] | None:
        """The code that it has loaded. None if it can no longer be asked."""
        with contextlib.suppress(EngineError):
            if not self.closed:
                self._loaded += tuple(self._call("newly_loaded", timeout=self.timeout))
                return self._loaded
        return None

    def log(self) -> str:
        """The last that it printed. It can be read after `close` too."""
        return self._redactor.prose(self._worker.log_tail(LOG_LINES_KEPT))

    def close(self) -> None:
        stop_first = self._created and not self.closed and not self._worker.busy
        self.closed = True
        try:
            if stop_first:
                with contextlib.suppress(EngineError, UsageError):
                    self._worker.call("stop", timeout=STOP_SECONDS)
        finally:
            self._worker.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def _scores(self, method: str, request: Request, token_ids: Sequence[int]) -> tuple[Any, ...] | None:
        """Raises EngineError, so that the caller can say why it has no scores."""
        self.requests += 1
        scores: tuple[Any, ...] | None = self._call(method, request, token_ids, timeout=self.timeout)
        return scores

    def _prepare(self, method: str, *arguments: object) -> Any:
        """A call that involves no speculation, so that a failure is the environment's."""
        try:
            return self._call(method, *arguments, timeout=self._start_timeout)
        except EngineError as error:
            raise UsageError(
                f"The engine does not come up: {error}\n"
                f"Check that it works by itself, with these options.{last_lines(error.failure)}"
            ) from error

    def _call(self, method: str, *arguments: object, timeout: float) -> Any:
        try:
            return self._worker.call(method, *arguments, timeout=timeout)
        except UsageError as error:
            raise UsageError(self._redactor.known(str(error))) from None
        except EngineError as error:
            failure = error.failure
        if failure.kind != "refused":
            # Whatever the failure left behind must not be blamed on a later request.
            self.close()
            failure = self._backend.explain(failure, self._worker.log_tail(LOG_LINES_KEPT))
        raise EngineError(self._fit_to_show(failure))

    def _fit_to_show(self, failure: Failure) -> Failure:
        if tells_of_full_disk(failure.message):
            failure = replace(failure, kind="unavailable")
        return self._redactor.failure(failure)


def _until_aborted(request: Request, output: Generation) -> Generation:
    """A step may bring several tokens, so the two sides are not aborted at the same one."""
    count = request.max_tokens
    if request.aborted_of is None or len(output.token_ids or ()) < count:
        return output
    pieces = output.pieces and output.pieces[:count]
    return Generation(
        token_ids=(output.token_ids or ())[:count],
        text="".join(pieces) if pieces else None,
        pieces=pieces,
        counters=output.counters,
        logprobs=output.logprobs and output.logprobs[:count],
        events=output.events,
    )

"""The harness's side: an engine's parsers in a worker. The engine itself is never started."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import EngineError, UsageError
from ..redaction import Redactor
from ..standalone import Json
from ..values import Setup
from ..worker.client import MissingModulesError, Worker, missing_engine
from .host import ParserHost

#: By backend, the module that has its `parser_names` and `open_stream`.
PARSER_MODULES = {name: f"specparity.backends.{name}.parsers" for name in ("vllm", "sglang")}


def require_parsers(backend: str) -> None:
    if backend not in PARSER_MODULES:
        raise UsageError(
            f"Only the parsers of {' and '.join(PARSER_MODULES)} can be tested, not {backend}'s."
        )


class EngineParsers:
    def __init__(self, setup: Setup) -> None:
        require_parsers(setup.backend)
        self.setup, self._redactor = setup, Redactor(setup)
        self._worker: Worker | None = None
        described = self._start()
        self.version: str = described["version"]
        #: By kind: "tool" and "reasoning".
        self.names: dict[str, list[str]] = described["names"]

    def replies(self, request: Json, tokens: Sequence[str], cuts: Sequence[Sequence[int]]) -> list[Json]:
        """Raises EngineError: "refused" if the parser cannot be made, or else the process died or hung."""
        if self._worker is None:
            self._start()
        assert self._worker
        try:
            replies = self._worker.call("replies", request, tokens, cuts, timeout=self.setup.timeout)
        except EngineError as error:
            if error.failure.kind != "refused":
                self.close()
            raise EngineError(self._redactor.failure(error.failure)) from None
        return [
            reply | {"error": reply["error"] and self._redactor.prose(reply["error"])} for reply in replies
        ]

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _start(self) -> Json:
        backend = self.setup.backend
        self._worker = worker = Worker(self.setup.python, self.setup.env)
        try:
            host = f"{ParserHost.__module__}:{ParserHost.__name__}"
            worker.create(host, Path(), [backend], backend, PARSER_MODULES[backend])
            described: Json = worker.call("describe", timeout=self.setup.start_timeout)
        except BaseException as error:
            self.close()
            if isinstance(error, MissingModulesError):
                raise missing_engine(error, backend) from error
            if isinstance(error, EngineError):
                raise UsageError(
                    f"The parsers of {backend} do not load: {self._redactor.prose(str(error))}. "
                    "Check --python, or try a later release of the engine."
                ) from error
            raise
        return described

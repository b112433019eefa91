"""HTTP to a llama-server of our own, whose log and exit status can explain a failure."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import httpx

from ..errors import EngineError
from ..openai.transport import Transport
from .launcher import LaunchedServer


class LlamaTransport(Transport):
    def __init__(self, launched: LaunchedServer, timeout: float) -> None:
        super().__init__(launched.url, launched.key, timeout)
        self._launched = launched

    def listing(self, path: str) -> list[Any]:
        return list(self._parse(f'{{"items": {self.get(path)}}}')["items"])

    def events(self, path: str, body: Mapping[str, Any]) -> list[Any]:
        """Its streams end with a chunk that says `stop`."""
        with self._open("POST", path, body) as response:
            chunks = [self._parse(event) for event in self._read_events(response)]
            if not chunks or not chunks[-1].get("stop"):
                raise self._failure("crash", "the reply was cut off midway: the stream has no last chunk")
        return chunks

    @contextlib.contextmanager
    def _open(self, method: str, path: str, body: Mapping[str, Any] | None) -> Iterator[httpx.Response]:
        # Or each of a wave's later requests would wait out its own time limit.
        if self._launched.fatal:
            raise EngineError(self._launched.fatal)
        try:
            with super()._open(method, path, body) as response:
                yield response
        except EngineError as error:
            raise EngineError(self._launched.explain(error.failure)) from error

"""What the adapter needs of SGLang, whether it runs in this process or behind a URL."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from ..http.standalone import Reply
from ..values import Message, ModelInfo, Request, Spec


class Driver(Protocol):
    def describe(self) -> ModelInfo: ...

    def encode(self, prompt: str | Sequence[Message]) -> Sequence[int]: ...

    def pieces(self, before: Sequence[int], token_ids: Sequence[int]) -> tuple[str, ...]: ...

    def request_options(self) -> Collection[str]: ...

    def check_spec(self, spec: Spec) -> None: ...

    def start(self, spec: Spec | None) -> Mapping[str, Any]:
        """Returns the server arguments as SGLang has resolved them."""

    def together(self, work: Callable[[Request], Reply], requests: Sequence[Request]) -> list[Reply]:
        """Call `work` on all at once. Only such work may `ask`."""

    def ask(self, body: Mapping[str, Any]) -> list[Any]:
        """The chunks of one answer. Raises EngineError if the request fails and the engine lives."""

    def stop(self) -> None: ...

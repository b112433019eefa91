"""ExLlamaV3 through TabbyAPI: two servers, or one that is reloaded without its drafter."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..errors import EngineError, UsageError, check_keys
from ..http.answers import answer, concurrency_of, require_twins
from ..http.standalone import together
from ..protocol import Backend
from ..values import EngineInfo, Failure, Generation, Message, ModelInfo, Request, Setup, Spec, Vocabulary
from . import keeper, tabby_bodies
from .options import SPARE_OPTION, spare_tokens
from .plans import PAGE
from .tabby_server import ADMIN_KEY, TabbyServer

# A load takes these, but the server does not tell them, so only the user can keep them through a reload.
_UNTOLD = (
    *("tensor_parallel", "tensor_parallel_backend", "gpu_split", "gpu_split_auto", "autosplit_reserve"),
    *("rope_scale", "rope_alpha", "output_chunking"),
)
_TWINS_SHARE = ("model_name", "cache_mode", "chunk_size", "prompt_template")


class TabbyBackend(Backend):
    methods = ()

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._reloads = setup.options.get("reload") is True
        for_reload = ("drafter", *_UNTOLD) if self._reloads else ()
        check_keys("option for TabbyAPI", setup.options, ("reload", "concurrency", SPARE_OPTION, *for_reload))
        self._concurrency = concurrency_of(setup.options)
        self._speculative = TabbyServer(setup.spec_url or "", setup)
        self._server = self._plain = TabbyServer(setup.plain_url or "", setup)
        self._keeper: keeper.Keeper | None = None

    def describe(self) -> ModelInfo:
        if self._reloads:
            keeper.await_return(self.setup)
        self._loaded, speculative = self._plain.loaded(), self._speculative.loaded()
        if self.setup.model not in ("", speculative["model_name"]):
            raise UsageError(f"The server's model is {speculative['model_name']}. Leave out --model.")
        for server in (self._plain, self._speculative):
            if forced := server.forced_settings():
                raise UsageError(
                    f"A sampler preset at {server.url} overrides {', '.join(forced)} in requests. Unset it."
                )
        if self._reloads:
            self._drafter = self._find_drafter()
        else:
            self._check_twins(speculative)
        context = min(self._loaded["max_seq_len"], speculative["max_seq_len"])
        return ModelInfo(
            engine_version="through TabbyAPI",
            vocabulary=Vocabulary(),
            context_length=self._usable(context, min(self._loaded["cache_size"], speculative["cache_size"])),
            has_chat_template=bool(self._loaded["prompt_template"]),
            fingerprint=None,
            neutral_options=tabby_bodies.TEMPLATE_OPTIONS,
        )

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        """These ids only measure the prompt, which is sent as text."""
        try:
            return self._server.encode(prompt if isinstance(prompt, str) else list(prompt))
        except EngineError as error:
            raise UsageError(f"TabbyAPI cannot tokenise it: {error}") from error

    def check_request(self, request: Request) -> None:
        check_keys("request option", request.options, tabby_bodies.OPTIONS)

    def start(self, spec: Spec | None) -> EngineInfo:
        if spec is not None:
            self._server = self._speculative
        elif self._reloads:
            untold = {name: value for name, value in self.setup.options.items() if name in _UNTOLD}
            self._keeper = keeper.Keeper(self.setup, self._loaded | untold, self._drafter)
        return EngineInfo(
            dtype="quantised",
            device="",
            room_for_another=not self._reloads,
            settings=self._loaded,
            boundaries={"block": PAGE, "prefill chunk": self._loaded["chunk_size"]},
            cache_tokens=self._loaded["cache_size"],
        )

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        return together(partial(answer, self._server.complete, self.setup), requests, self._concurrency)

    def stop(self) -> None:
        if self._keeper is not None:
            self._keeper.put_back()
            self._keeper = None

    def _usable(self, context: int, cache_size: int) -> int:
        """The server reserves a whole chunk after each prompt, and turns away one that leaves less."""
        chunk: int = self._loaded["chunk_size"]
        fitting = min(context, cache_size - chunk) if cache_size > chunk else context
        return fitting - spare_tokens(self.setup.options)

    def _find_drafter(self) -> str:
        if not self._plain.is_admin():
            raise UsageError(f"A reload needs the server's admin key. Put it in {ADMIN_KEY}.")
        told, given = self._plain.drafters(), self.setup.options.get("drafter")
        if told is None and given is None:
            raise UsageError(
                "TabbyAPI does not tell an admin which drafter it has loaded. Put its ordinary API key in "
                f"SPECPARITY_API_KEY, beside {ADMIN_KEY}, or name the drafter: --engine drafter=NAME."
            )
        if told in ([], [self._loaded["model_name"]]):
            raise UsageError(
                "The server has no separate drafter, and a reload cannot switch n-gram or MTP drafting. "
                "Start a second server without it, and give that as --plain-url."
            )
        if told and given is not None and [str(given)] != told:
            raise UsageError(f"The server's drafter is {told[0]}, not {given}. Leave out --engine drafter.")
        if not told and not self._plain.has_drafter(str(given)):
            raise UsageError(f"The server's folder of drafters has no {given}. Check --engine drafter.")
        return told[0] if told else str(given)

    def _check_twins(self, speculative: Mapping[str, Any]) -> None:
        if self._plain.url == self._speculative.url:
            raise UsageError("--plain-url and --spec-url are one server. To reload it: --engine reload=true.")
        if drafters := self._plain.drafters():
            raise UsageError(
                f"The plain server at {self._plain.url} has the drafter {drafters[0]}. "
                "Are --plain-url and --spec-url swapped?"
            )
        require_twins(self._loaded.get, speculative.get, _TWINS_SHARE)

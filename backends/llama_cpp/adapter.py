"""The llama-cpp backend. Modules that import httpx are imported late, in the worker."""

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .. import fingerprint, memory
from ..errors import EngineError, RefusedError, UsageError
from ..http.answers import answer
from ..http.flags import as_flags
from ..http.standalone import together
from ..protocol import Backend
from ..values import (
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
    Vocabulary,
)
from . import bodies, repro, scoring, settings, speculation
from .model_file import ModelFile
from .program import Program
from .search import SEARCH
from .snippet import PROJECT, snippet

if TYPE_CHECKING:
    from .server import LlamaServer

_T = TypeVar("_T")

# Beside a second target and a drafter as large: their caches, at 16,384 tokens of an 8B model.
_CACHE_BYTES = 4_000_000_000
# llama-server's own defaults, which it does not tell, and the size to which it pads the used cache.
_BATCHES = {"batch": ("batch_size", 2048), "prefill chunk": ("ubatch_size", 512)}
_CACHE_PADDING = 256


class LlamaCppBackend(Backend):
    methods = speculation.METHODS
    default_model = "tiny:llama"
    model_builder = f"{__package__}.builder:GgufBuilder"
    variable_prefixes = ("LLAMA_", "GGML_")
    is_client = True
    search = SEARCH
    proven = True
    reproducer = staticmethod(repro.reproducer)
    snippet = staticmethod(snippet)
    project = PROJECT

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._running: LlamaServer | None = None
        self._cleanup = ExitStack()

    def describe(self) -> ModelInfo:
        model, program = self._model, self._program
        # The tokenizer and the template are the server's, so it starts here, and stays as the plain side.
        server = self._server
        files = [*model.parts, *(Path(v) for v in self.setup.options.values() if _is_file(v))]
        return ModelInfo(
            engine_version=program.version,
            vocabulary=Vocabulary(
                size=model.vocabulary_size,
                unk_id=model.unk_id,
                eos_ids=server.eos_ids,
                special_ids=tuple(sorted({*model.special_ids, *server.eos_ids})),
            ),
            context_length=server.context,
            has_chat_template=model.has_chat_template
            or any("chat_template" in k for k in self.setup.options),
            fingerprint=fingerprint.digest(
                program.fingerprint(),
                [fingerprint.of_files(path.resolve()) for path in files],
                (platform.node(), os.cpu_count(), program.accelerators),
            ),
            neutral_options=bodies.NEUTRAL_OPTIONS,
            before_top_p=("top_k",),
            changed_defaults=settings.changed_defaults(self.setup),
            boundaries=model.boundaries,
        )

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        try:
            return self._server.encode(prompt, options)
        except EngineError as error:
            raise UsageError(f"llama-server cannot tokenise it: {error}") from error

    def check_spec(self, spec: Spec) -> None:
        speculation.checked_options(spec, self._program)

    def check_request(self, request: Request) -> None:
        if len(request.prompt_ids) == self._server.context:
            raise UsageError("The prompt fills the context, and llama.cpp needs room for one more token.")
        bodies.check_options(request, self._server.request_options)

    def pins(self, specs: Sequence[Spec]) -> Mapping[str, Any]:
        """Made part of the setup, so that a bundle has them without reading the model."""
        return settings.model_defaults(self.setup, self._model)

    def start(self, spec: Spec | None) -> EngineInfo:
        if spec is not None:
            extra = speculation.checked_options(spec, self._program)
            speculation.refuse_unknown_types(extra, self._program)
            server = self._launch(extra)
            if not server.speculates:
                reason = server.launched.declines() or "it found nothing to speculate with"
                raise RefusedError(f"llama-server would serve without speculation: {reason}")
        options = settings.engine_options(self._settled())
        on_cpu = options.get("device") == "none" or not self._program.accelerators
        return EngineInfo(
            dtype=settings.dtype_in_use(options, self._model, accelerated=not on_cpu),
            device="cpu" if on_cpu else self._program.accelerators[0],
            room_for_another=on_cpu and (memory.free_bytes() or 0) > 2 * self._model.bytes + _CACHE_BYTES,
            batch_size=options["parallel"],
            settings={**options, "slot_context": self._server.context},
            boundaries={"block": _CACHE_PADDING}
            | {name: options.get(*size) for name, size in _BATCHES.items()},
        )

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        server = self._server
        # More at once would only spend their time limits in the server's queue.
        outputs = together(self._complete, requests, server.slots)
        if server.launched.fatal:
            raise EngineError(server.launched.fatal)
        return [
            server.finished(request, output) if isinstance(output, Generation) else output
            for request, output in zip(requests, outputs, strict=True)
        ]

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore]:
        return self._scored(scoring.score, request, token_ids)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution]:
        return self._scored(scoring.distributions, request, token_ids)

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        # Speculated tokens come with no scores.
        return None if self._server.speculates else self._scored(scoring.follow, request, token_ids)

    def stop(self) -> None:
        self._cleanup.close()
        self._running = None

    @cached_property
    def _program(self) -> Program:
        return Program(self.setup)

    @cached_property
    def _model(self) -> ModelFile:
        return ModelFile(self.setup.model)

    @property
    def _server(self) -> "LlamaServer":
        """The plain one, unless another has been started."""
        return self._running or self._launch({})

    def _settled(self) -> Setup:
        return replace(self.setup, options={**self.pins(()), **self.setup.options})

    def _launch(self, extra: settings.Options) -> "LlamaServer":
        from .launcher import LaunchedLlama
        from .server import LlamaServer

        self.stop()
        program, setup = self._program, self._settled()
        settings.check_engine_options(setup, program)
        flags = as_flags({"model": str(self._model.path), **settings.engine_options(setup), **extra})
        launched = LaunchedLlama(program, flags, setup.start_timeout)
        self._cleanup.callback(launched.stop)
        self._running = LlamaServer(launched, setup.timeout, self._model)
        if self._running.speculates and not extra:
            raise UsageError("The plain side speculates too. Move that setting from --engine to --spec.")
        return self._running

    def _complete(self, request: Request) -> Generation | Failure:
        if request.min_tokens:
            return Failure(kind="refused", message="llama.cpp has no min_tokens")
        return answer(self._server.complete, self.setup, request)

    def _scored(
        self,
        method: Callable[["LlamaServer", Request, Sequence[int]], _T],
        request: Request,
        token_ids: Sequence[int],
    ) -> _T:
        """As far as the context reaches."""
        server = self._server
        with server.asking("/completion"):
            return method(server, request, token_ids[: server.context - len(request.prompt_ids)])


def _is_file(value: object) -> bool:
    """An option can name an adapter or a template, which is then part of the model."""
    return isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113

"""The sglang backend: `sglang.Engine`, a server that we launch, or servers that already run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from .. import preloading
from ..cutting import cut
from ..errors import EngineError
from ..http.answers import answer
from ..logprobs import read_distributions, read_scores, scorable
from ..protocol import Backend
from ..standalone import Logprobs, length_at_stop, through_first_other
from ..values import (
    LISTED_TOKENS,
    OWN_CHOICES,
    TOP_CHOICES,
    Distribution,
    EngineInfo,
    Failure,
    Generation,
    Message,
    ModelInfo,
    Request,
    Spec,
    TokenScore,
)
from . import bodies, failures, repro, settings
from .api import SURFACE, field
from .local import LocalEngine
from .results import logprob_rows, read_output
from .search import SEARCH
from .snippet import PROJECT, snippet

if TYPE_CHECKING:
    from .remote import RemoteEngine

_DTYPES = {"half": "float16", "float": "float32", "auto": ""}
_REPORTED = (*settings.PINNED, "attention_backend", "disable_radix_cache", "kv_cache_dtype", "quantization")
_BOUNDARIES = {"block": "page_size", "prefill chunk": "chunked_prefill_size"}


@SURFACE.guard
class SGLangBackend(Backend):
    methods = settings.METHODS
    variable_prefixes = ("SGLANG_", "SGL_", "FLASHINFER_")
    head_layout = "sglang"
    preload = preloading.SGLANG
    proven = True
    search = SEARCH
    explain = staticmethod(failures.explain)
    reproducer = staticmethod(repro.reproducer)
    snippet = staticmethod(snippet)
    project = PROJECT

    def describe(self) -> ModelInfo:
        return self._info

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        return self._driver.encode(prompt)

    def check_spec(self, spec: Spec) -> None:
        self._driver.check_spec(spec)

    def check_request(self, request: Request) -> None:
        bodies.check_options(request, self._driver.request_options())

    def start(self, spec: Spec | None) -> EngineInfo:
        self._resolved = resolved = self._driver.start(spec)
        if spec is not None:
            settings.refuse_if_lossy(resolved)
        dtype = field(resolved, "dtype")
        quantised = resolved.get("quantization") or "fp" in str(resolved.get("kv_cache_dtype"))
        lengths = {name: resolved.get(key) or 0 for name, key in _BOUNDARIES.items()}
        return EngineInfo(
            dtype="quantised" if quantised else _DTYPES.get(dtype, dtype) or self.setup.dtype or "",
            device=resolved.get("device") or "",
            room_for_another=self.setup.spec_url is not None,
            settings={name: resolved[name] for name in _REPORTED if name in resolved},
            boundaries={name: length for name, length in lengths.items() if length > 1},
            cache_tokens=resolved.get("max_total_num_tokens"),
            batch_size=resolved.get("max_running_requests"),
        )

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        outputs = self._driver.together(partial(answer, self.complete, self.setup), requests)
        return [
            self._finished(request, output) if isinstance(output, Generation) else output
            for request, output in zip(requests, outputs, strict=True)
        ]

    def generate_with_logprobs(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        return self.generate([replace(request, logprobs=OWN_CHOICES) for request in requests])

    def complete(self, request: Request, stream: bool) -> Generation:
        chunks = self._driver.ask(bodies.generate_body(request, stream=stream))
        if not chunks:
            raise EngineError(Failure(kind="crash", message="the stream ends before its first chunk"))
        return read_output(request, chunks, self._resolved)

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore]:
        rows = self._teacher_forced(request, token_ids, TOP_CHOICES)
        return read_scores(rows, request.prompt_ids, token_ids, self._driver.pieces)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution]:
        return read_distributions(
            self._teacher_forced(request, token_ids, LISTED_TOKENS), token_ids, LISTED_TOKENS
        )

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore]:
        """The logprobs of a greedy output come after the penalties and the grammar."""
        result = self._with_logprobs(request, top_logprobs_num=LISTED_TOKENS)
        own = field(result, "output_ids")
        rows = logprob_rows(result, "output", own)[: through_first_other(own, token_ids)]
        return read_scores(rows, request.prompt_ids, token_ids, self._driver.pieces)

    def stop(self) -> None:
        if "_driver" in vars(self):
            self._driver.stop()

    @cached_property
    def _driver(self) -> "LocalEngine | RemoteEngine":
        if self.setup.spec_url is not None:
            from .remote import RemoteEngine

            return RemoteEngine(self.setup)
        if self.setup.serve_arguments is not None:
            from .launched import LaunchedEngine

            return LaunchedEngine(self.setup)
        return LocalEngine(self.setup)

    @cached_property
    def _info(self) -> ModelInfo:
        return self._driver.describe()

    def _finished(self, request: Request, output: Generation) -> Generation:
        token_ids = output.token_ids or ()
        try:
            output = replace(output, pieces=self._driver.pieces(request.prompt_ids, token_ids))
        except EngineError:
            # The output stands even if a server dies right after giving it.
            output = replace(output, pieces=None)
        # SGLang's ignore_eos ignores the stop ids too.
        stops = request.stop_token_ids if request.ignore_eos else ()
        end = length_at_stop(token_ids, stops, request.min_tokens)
        return output if end is None else cut(output, end, "stop")

    def _teacher_forced(self, request: Request, token_ids: Sequence[int], count: int) -> list[Logprobs]:
        prompt_ids = request.prompt_ids
        token_ids = scorable(prompt_ids, token_ids, self._info.context_length, self._info.vocabulary.size)
        whole = Request(prompt_ids=(*prompt_ids, *token_ids), max_tokens=1)
        # The first entry has no value, so the listing starts one token early.
        result = self._with_logprobs(whole, top_logprobs_num=count, logprob_start_len=len(prompt_ids) - 1)
        return logprob_rows(result, "input", token_ids, skip=1)

    def _with_logprobs(self, request: Request, **arguments: int) -> Any:
        def ask(request: Request) -> Any:
            return self._driver.ask(bodies.generate_body(request, return_logprob=True, **arguments))[0]

        return self._driver.together(ask, [request])[0]

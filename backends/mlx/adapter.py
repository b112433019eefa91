"""The mlx backend. mlx-lm speculates on one request at a time, with a draft model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .. import boundaries, memory
from ..checkpoint import Checkpoint, dtype_for_noise
from ..errors import RefusedError, UsageError, as_failure, check_keys, reject_misspelt_method
from ..logprobs import read_distributions, read_scores, scorable
from ..protocol import Backend
from ..repro import constants, source_of
from ..search import Options, SearchSpace
from ..standalone import Json
from ..surface import Surface, argument_names
from ..values import (
    DEFAULT_K,
    LISTED_TOKENS,
    OWN_CHOICES,
    Choice,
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
    stop_ids,
)
from . import standalone
from .snippet import PROJECT, snippet

SURFACE = Surface("mlx-lm", "mlx_lm", checked="0.30 to 0.32")
_OPTIONS = ("revision", "prefill_step_size", "kv_bits", "kv_group_size", "quantized_kv_start")
_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
_DTYPES = ("auto", "float32", "float16", "bfloat16")


def _request_options(said: Choice, unsaid: Choice) -> Mapping[str, Options]:
    penalties: dict[str, Options] = {name.replace("_", "-"): {name: 1.5} for name in _PENALTIES}
    return penalties | {"bias": {"logit_bias": {str(said.token_id): -100}}}


def _item(request: Request, model: ModelInfo) -> Json:
    top_k = request.top_k if 0 < (request.top_k or 0) < (model.vocabulary.size or 0) else 0
    return {
        **{key: getattr(request, key) for key in ("max_tokens", "stop", "seed", "options")},
        "prompt": request.prompt_ids,
        "stop_ids": stop_ids(request, model.vocabulary),
        "sampler": {"temp": request.temperature, "top_p": request.top_p or 0.0, "top_k": top_k},
    }


@SURFACE.guard
class MlxBackend(Backend):
    methods = ("draft",)
    default_specs = ("draft:error_rate=0.3",)
    requires = ("mlx_lm",)
    variable_prefixes = ("MLX_",)
    independent_requests = True
    search = SearchSpace(
        methods={"draft": ()}, switches=({"prefill_step_size": 8},), request_options=_request_options
    )
    has_torch = False
    snippet = staticmethod(snippet)
    project = PROJECT
    proven = True

    def describe(self) -> ModelInfo:
        SURFACE.require("mlx_lm:load(model_config, revision)", "mlx_lm:stream_generate(draft_model)!")
        import mlx_lm

        check_keys("engine option", self.setup.options, _OPTIONS)
        check_keys("dtype", [self.setup.dtype or "auto"], _DTYPES)
        self._checkpoint = checkpoint = Checkpoint(self.setup.model, self.setup.options)
        config = checkpoint.text_config()
        self._quantised = "quantization" in config or "kv_bits" in self.setup.options
        vocabulary = checkpoint.vocabulary(config.get("vocab_size"), checkpoint.eos_ids(config))
        engine, context = (mlx_lm.__version__, ["mlx_lm", "mlx"]), boundaries.context_of(config)
        self._info = checkpoint.describe(
            *engine, config, vocabulary, context, before_top_p=(), request_keys=("logprobs",)
        )
        return self._info

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        return self._checkpoint.encode(prompt)

    def check_request(self, request: Request) -> None:
        sizes = [name.replace("penalty", "context_size") for name in _PENALTIES]
        check_keys("request option", request.options, ("logit_bias", *_PENALTIES, *sizes))

    def check_spec(self, spec: Spec) -> None:
        reject_misspelt_method(spec.method or "draft", self.methods)
        check_keys("option of a spec", spec.options, ("model", "k", "error_rate"))
        if spec.model is not None:
            Checkpoint(spec.model, {})
        elif spec.method in (None, "draft"):
            raise UsageError("The draft method needs a drafter: draft:model=NAME, or draft:error_rate=0.3.")

    def start(self, spec: Spec | None) -> EngineInfo:
        import mlx.core as mx
        from mlx.utils import tree_flatten

        if spec is not None and spec.method not in (None, "draft"):
            raise RefusedError(f"mlx-lm has no method {spec.method!r}, only draft.")
        self._k, setup = (spec.k or DEFAULT_K) if spec else 0, self.setup
        drafter = spec.model if spec else None
        if drafter and Checkpoint(drafter, {}).tokenizer.vocab_size != self._checkpoint.tokenizer.vocab_size:
            raise RefusedError("mlx-lm needs a drafter with the target's tokenizer.")
        self._engine = standalone.make_engine(setup.model, setup.dtype, dict(setup.options), drafter, self._k)
        # It declines a model only once it is asked for a token.
        (trial,) = self.generate([Request(prompt_ids=(0, 0), max_tokens=1)])
        if isinstance(trial, Failure) and trial.message.startswith("ValueError: Speculative decoding"):
            raise RefusedError(f"mlx-lm declines the spec: {trial.message}")
        dtypes = [str(weight.dtype) for _, weight in tree_flatten(self._engine["model"].parameters())]
        dtype = next(name for name in _DTYPES[::-1] if f"mlx.core.{name}" in dtypes)
        used = mx.get_active_memory()
        # A Mac does not say how much is free, but how much its GPU may take.
        free = memory.free_bytes() or mx.metal.device_info()["max_recommended_working_set_size"] - used
        room = memory.has_room_for_twin(free, used)
        return EngineInfo(
            dtype=dtype_for_noise(dtype, quantised=self._quantised),
            device=mx.default_device().type.name,
            room_for_another=room,
            fits_in_float32=room and not self._quantised,
            boundaries={"block": 256, "prefill chunk": setup.options.get("prefill_step_size", 512)},
        )

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        return list(map(self._answer, requests))

    def generate_with_logprobs(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        return self.generate([replace(request, logprobs=OWN_CHOICES) for request in requests])

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        if "kv_bits" in self.setup.options:
            return None
        rows = standalone.forced_rows(self._engine, request.prompt_ids, self._valid(token_ids))
        return read_scores(rows, request.prompt_ids, token_ids, self._checkpoint.pieces)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution]:
        rows = standalone.forced_rows(self._engine, request.prompt_ids, self._valid(token_ids))
        return read_distributions(rows, token_ids, LISTED_TOKENS)

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore]:
        rows = standalone.followed_rows(self._engine, _item(request, self._info), self._valid(token_ids))
        return read_scores(rows, request.prompt_ids, token_ids, self._checkpoint.pieces)

    @staticmethod
    def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str:
        engine = {"MODEL": setup.model, "DTYPE": setup.dtype, "OPTIONS": setup.options, "DRAFTER": spec.model}
        items = [[_item(request, model) for request in wave] for wave in waves]
        return constants(**engine, K=spec.k or DEFAULT_K, WAVES=items) + source_of(standalone)

    def _valid(self, token_ids: Sequence[int]) -> list[int]:
        return scorable((), token_ids, None, self._info.vocabulary.size)

    def _answer(self, request: Request) -> Generation | Failure:
        from mlx_lm.sample_utils import make_logits_processors

        unknown = request.options.keys() - argument_names(make_logits_processors)
        if lacking := [*unknown, *(["min_tokens"] if request.min_tokens else [])]:
            if self._k:
                return Failure(kind="refused", message=f"This mlx-lm has no {lacking[0]}.", sent=False)
            request = replace(request, options={})
        try:
            own = list(standalone.responses(self._engine, _item(request, self._info)))
        except Exception as error:
            # Each request has its own cache, so the next one is not affected.
            return as_failure(error)
        token_ids = tuple(response.token for response in own)
        rows = [standalone.listed(r.logprobs, r.token) for r in own if request.logprobs is not None]
        steps = steps_of([response.from_draft for response in own], self._k, request.max_tokens)
        return Generation(
            token_ids=token_ids,
            text="".join(response.text for response in own),
            pieces=self._checkpoint.pieces(request.prompt_ids, token_ids),
            finish_reason=own[-1].finish_reason,
            counters=Counters.of_steps(steps) if self._k else None,
            steps=steps if self._k else None,
            logprobs=tuple(read_distributions(rows, token_ids, request.logprobs or 1)) or None,
        )


def steps_of(from_draft: Sequence[bool], k: int, budget: int) -> tuple[tuple[int, int], ...]:
    """A token that is not the drafter's ends a step. A last step that is cut short has no rejection."""
    steps, first = [], 0
    for place, is_drafted in enumerate(from_draft):
        if not is_drafted:
            steps.append((min(k, budget - first), place - first))
            first = place + 1
    rest = len(from_draft) - first
    return (*steps, (rest, rest)) if rest else tuple(steps)

"""The reference backend. Modules that import torch are imported late, in the worker."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from .. import boundaries, chat, fingerprint, preloading
from ..checkpoint import Checkpoint, has_experts
from ..errors import RefusedError, UsageError, reject_misspelt_method
from ..protocol import Backend
from ..transformers import loading, scoring
from ..values import (
    DEFAULT_K,
    OPTIONAL_KEYS,
    Distribution,
    EngineInfo,
    Generation,
    Message,
    ModelInfo,
    Request,
    Spec,
    TokenScore,
    Trace,
)
from .faults.catalogue import find_fault
from .faults.fault import Site
from .faults.truth import write_truth
from .search import SEARCH
from .settings import LOADING_OPTIONS, Penalties, Settings, check_count, check_keys

if TYPE_CHECKING:
    from .drafters import Drafter

_SPEC_OPTIONS = {"ngram": ("fault", "truth", "max_ngram"), "draft": ("fault", "truth")}
# A revision or a subfolder describes the target alone.
_DRAFTER_OPTIONS = set(LOADING_OPTIONS) - {"revision", "subfolder"}


class ReferenceBackend(Backend):
    """It has no `reproducer`: a repro.py must run without specparity, and this engine is part of it."""

    methods = tuple(_SPEC_OPTIONS)
    requires = ("transformers", "torch")
    variable_prefixes = ("TRANSFORMERS_",)
    search = SEARCH
    preload = preloading.TRANSFORMERS
    proven = True

    def describe(self) -> ModelInfo:
        import transformers

        self._settings = Settings.of(self.setup.options)
        self._loading = {key: value for key, value in self.setup.options.items() if key in LOADING_OPTIONS}
        self._drafter_loading = {key: self._loading[key] for key in self._loading.keys() & _DRAFTER_OPTIONS}
        self._checkpoint = Checkpoint(self.setup.model, self._loading)
        config = loading.load_config(self._checkpoint, self._loading).get_text_config()
        self._size: int = config.vocab_size
        window = self._settings.sliding_window
        return ModelInfo(
            engine_version=f"on transformers {transformers.__version__}",
            vocabulary=self._checkpoint.vocabulary(self._size, loading.eos_ids(self._checkpoint, config)),
            context_length=self._settings.max_model_len or loading.context_length(config),
            has_chat_template=bool(self._checkpoint.tokenizer.chat_template),
            fingerprint=fingerprint.digest(
                fingerprint.of_packages("transformers"),
                fingerprint.of_hardware(),
                self._checkpoint.fingerprint(),
            ),
            before_top_p=("temperature", "top_k"),
            boundaries=boundaries.of_config(config.to_dict()) | ({"window": window} if window else {}),
            has_experts=has_experts(config.to_dict()),
            neutral_options=chat.PROMPT_OPTIONS,
            request_keys=OPTIONAL_KEYS,
        )

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        return self._checkpoint.encode(prompt, options)

    def check_spec(self, spec: Spec) -> None:
        method = _method_of(spec)
        reject_misspelt_method(method, self.methods)
        if method not in self.methods:
            return
        check_keys(f"{method} option", spec.options, _SPEC_OPTIONS[method])
        check_count("max_ngram", spec.options.get("max_ngram", 1))
        if (method == "draft") != (spec.model is not None):
            raise UsageError(
                "The draft method needs a model, and ngram takes none. Use ngram, draft:model=NAME_OR_DIR, "
                "or draft:error_rate=0.3 for a noisy copy of the target."
            )
        if spec.model is not None:
            Checkpoint(spec.model, self._drafter_loading)
        if "fault" in spec.options:
            find_fault(spec.options["fault"]).check_method(method)
        if "truth" in spec.options:
            write_truth(str(spec.options["truth"]), None, ())

    def check_request(self, request: Request) -> None:
        Penalties.of(chat.decoding_options(request), self._size)

    def start(self, spec: Spec | None) -> EngineInfo:
        from .decoder import Decoder
        from .gpu_noise import GpuNoise
        from .model import Model

        if spec is not None and _method_of(spec) not in self.methods:
            raise RefusedError(
                f"The reference decoder has no method {spec.method!r}; it has ngram and draft."
            )
        settings = self._settings
        self._model = Model(
            self.setup.model, self.setup.dtype, self.setup.options.get("device"), self._loading
        )
        self._model.narrow(settings.max_model_len, settings.sliding_window)
        if settings.gpu_noise:
            noise = GpuNoise(settings.gpu_noise, self._size)
            self._model.module.register_forward_hook(noise, with_kwargs=True)
        self._decoder = Decoder(self._model, None if spec is None else self._drafter(spec), settings)
        options = spec.options if spec else {}
        self._site = Site(find_fault(options["fault"]), self._decoder) if "fault" in options else None
        self._truth = options.get("truth")
        info = loading.describe_loaded(self._model.module, self._model.missing_weights)
        return replace(
            info,
            settings={**info.settings, **asdict(settings)},
            boundaries={"block": settings.block_size, "prefill chunk": settings.prefill_chunk},
            batch_size=settings.max_batch,
        )

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation]:
        rows = self._decoder.rows(requests)
        try:
            return self._decoder.frontend.generations(self._decoder.run(rows))
        finally:
            if self._truth is not None:
                write_truth(str(self._truth), self._site, rows)

    def generate_with_logprobs(self, requests: Sequence[Request]) -> Sequence[Generation]:
        rows = self._decoder.run(self._decoder.rows(requests, logprobs=True))
        return self._decoder.frontend.generations(rows)

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore]:
        return scoring.teacher_forced(self._model.module, self._checkpoint, request.prompt_ids, token_ids)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution]:
        return scoring.distributions(self._model.module, request.prompt_ids, token_ids)

    def drafter_distributions(
        self, request: Request, token_ids: Sequence[int]
    ) -> Sequence[Distribution] | None:
        from .drafters import ModelDrafter

        if not isinstance(drafter := self._decoder.drafter, ModelDrafter):
            return None
        model, tokens = drafter.runner.model, (*request.prompt_ids, *token_ids)
        if max(tokens) >= model.size or len(tokens) > model.context_length:
            return ()
        return scoring.distributions(model.module, request.prompt_ids, token_ids)

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore]:
        from .following import follow

        return follow(self._model, self._settings, request, token_ids)

    def trace(self, requests: Sequence[Request], index: int, token_ids: Sequence[int]) -> Trace | None:
        from .tracing import trace

        return trace(self._decoder, requests, index, token_ids)

    def _drafter(self, spec: Spec) -> "Drafter":
        from .drafters import ModelDrafter, NgramDrafter
        from .model import Model

        k, target = spec.k or DEFAULT_K, self._model.module
        if spec.model is None:
            return NgramDrafter(k, **{key: spec.options[key] for key in spec.options.keys() & {"max_ngram"}})
        dtype = str(target.dtype).removeprefix("torch.")
        try:
            model = Model(spec.model, dtype, str(target.device), self._drafter_loading)
        except OSError as error:
            raise UsageError(f"The drafter {spec.model} does not load: {error} Check its files.") from error
        return ModelDrafter(model, self._model, k)


def _method_of(spec: Spec) -> str:
    return spec.method or ("ngram" if spec.model is None else "draft")

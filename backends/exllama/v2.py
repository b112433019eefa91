"""ExLlamaV2's dynamic generator, in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import boundaries
from ..checkpoint import Checkpoint
from ..cutting import cut
from ..errors import RefusedError, UsageError, check_keys, reject_misspelt_method, summarise
from ..installed import require_modules
from ..logprobs import read_distributions, read_scores, scorable
from ..protocol import Backend
from ..standalone import Logprobs
from ..surface import Surface, argument_names
from ..values import (
    LISTED_TOKENS,
    Counters,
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
from . import plans, standalone
from .options import count, spare_tokens, uses_spare

SURFACE = Surface("ExLlamaV2", "exllamav2", checked="0.3.2")
_GENERATOR = "exllamav2.generator:ExLlamaV2DynamicGenerator"
# The generator and the job take **kwargs, so a renamed argument would be ignored without a word.
_NEEDED = (
    "exllamav2:ExLlamaV2Config.arch_compat_overrides",
    "exllamav2:ExLlamaV2Cache(max_seq_len, lazy)",
    "exllamav2:ExLlamaV2Tokenizer.get_vocab_size",
    "exllamav2:ExLlamaV2.load_autosplit",
    "exllamav2:ExLlamaV2.forward(preprocess_only)",
    f"{_GENERATOR}(draft_model, draft_cache, num_draft_tokens, use_ngram_draft, max_ngram)",
    f"{_GENERATOR}({', '.join(plans.GENERATOR_OPTIONS)})",
    *(f"{_GENERATOR}.{name}" for name in ("enqueue", "iterate", "num_remaining_jobs", "reset_page_table")),
    "exllamav2.generator:ExLlamaV2DynamicJob"
    "(input_ids, max_new_tokens, min_new_tokens, gen_settings, seed, stop_conditions, return_logits)!",
    "exllamav2.generator:ExLlamaV2Sampler.Settings"
    "(temperature, top_k, top_p, token_repetition_penalty, token_bias)",
)
_ENDINGS = {"max_new_tokens": "length", "stop_token": "stop", "stop_string": "stop"}
# The case's own keys set the first three, and JSON cannot hold the others.
_NOT_OPTIONS = {"temperature", "top_k", "top_p", "token_bias", "cfg_scale", "post_sampling_hooks"}


@SURFACE.guard
class ExLlamaV2Backend(Backend):
    methods = plans.METHODS

    def describe(self) -> ModelInfo:
        require_modules("exllama", "exllamav2", "transformers")
        import exllamav2

        SURFACE.require(*_NEEDED)
        options = self.setup.options
        check_keys("engine option", options, plans.ENGINE_OPTIONS)
        if self.setup.dtype not in (None, "auto", "float16"):
            raise UsageError(f"ExLlamaV2 computes in float16. Leave out --dtype {self.setup.dtype}.")
        self._checkpoint = checkpoint = Checkpoint(self.setup.model, options)
        config = checkpoint.text_config()
        self._quantised = "quantization_config" in config
        if (config.get("quantization_config") or {}).get("quant_method") == "exl3":
            raise UsageError(
                f"{self.setup.model} is for ExLlamaV3. Serve it with TabbyAPI, and give --spec-url."
            )
        lengths = boundaries.of_config(config)
        default = min(lengths.get("trained length", 2048), plans.LONGEST_DEFAULT_CONTEXT)
        context = count(options, "max_seq_len", min(default, count(options, "cache_size", default)))
        self._spare = spare_tokens(options)
        if self._spare >= context:
            raise UsageError(f"spare_tokens={self._spare} leaves nothing of a context of {context}.")
        self._target = plans.target_plan(self.setup, "", context)
        vocabulary = checkpoint.vocabulary(config.get("vocab_size"), sorted(checkpoint.eos_ids(config)))
        usable = context - self._spare
        self._info = checkpoint.describe(exllamav2.__version__, ["exllamav2"], config, vocabulary, usable)
        return self._info

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        return self._checkpoint.encode(prompt)

    def check_spec(self, spec: Spec) -> None:
        reject_misspelt_method(plans.method_of(spec), self.methods)
        if plans.method_of(spec) in self.methods:
            plans.generator_arguments(self.setup, spec)
            plans.drafter_plan(self._target, spec, "")
        if spec.model is not None:
            Checkpoint(spec.model, {})

    def check_request(self, request: Request) -> None:
        from exllamav2.generator import ExLlamaV2Sampler

        known = argument_names(ExLlamaV2Sampler.Settings) - _NOT_OPTIONS
        check_keys("sampler setting", request.options, {*known, *plans.ALIASES, plans.BIAS})
        bias, size = request.options.get(plans.BIAS, {}), self._info.vocabulary.size or 0
        if not isinstance(bias, Mapping) or not all(
            str(id_).isdecimal() and int(id_) < size and type(bias[id_]) in (int, float) for id_ in bias
        ):
            raise UsageError(f"logit_bias maps token ids below {size} to numbers, not {bias!r}.")

    def start(self, spec: Spec | None) -> EngineInfo:
        if spec is not None and plans.method_of(spec) not in self.methods:
            raise RefusedError(f"ExLlamaV2 has no method {spec.method!r}; it has ngram and draft.")
        self._speculates = spec is not None
        target = self._target | {"folder": _download(self.setup.model, self.setup.options.get("revision"))}
        drafter = plans.drafter_plan(target, spec, _download(spec.model)) if spec and spec.model else None
        try:
            self._generator = standalone.make_generator(
                target, drafter, plans.generator_arguments(self.setup, spec)
            )
        except AssertionError as error:
            if spec is None or "draft" not in str(error).lower():
                raise
            raise RefusedError(f"ExLlamaV2 declines the spec: {error}") from error
        return EngineInfo(
            dtype="quantised" if self._quantised or target["cache"] != "ExLlamaV2Cache" else "float16",
            device="cuda",
            settings={key: target[key] for key in ("cache", "cache_size", "tensor_parallel")},
            boundaries={"block": plans.PAGE, "prefill chunk": self._generator.max_chunk_size},
            cache_tokens=self._target["cache_size"],
            batch_size=self._generator.max_batch_size,
        )

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        jobs = [self._enqueue(request) for request in requests]
        outputs = iter(self._finish([job for job in jobs if not isinstance(job, Failure)]))
        return [
            job if isinstance(job, Failure) else self._generation(request, next(outputs))
            for request, job in zip(requests, jobs, strict=True)
        ]

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore]:
        rows = self._teacher_forced(request, token_ids)
        return read_scores(rows, request.prompt_ids, token_ids, self._checkpoint.pieces)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution]:
        return read_distributions(self._teacher_forced(request, token_ids), token_ids, LISTED_TOKENS)

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        if isinstance(job := self._enqueue(request, return_logits=True), Failure):
            return None
        rows = standalone.decoded_rows(self._generator, self._finish([job])[0], token_ids)
        return read_scores(rows, request.prompt_ids, token_ids, self._checkpoint.pieces)

    def _enqueue(self, request: Request, **more: Any) -> Any:
        """The job, or a Failure."""
        if len(request.prompt_ids) + request.max_tokens > (self._info.context_length or 0):
            # The generator does not look, and would read past its table of rotations on both sides.
            return Failure(kind="refused", message="ExLlamaV2 cannot generate past max_seq_len")
        job = standalone.make_job(self._generator, plans.job_plan(self.setup, self._info, request), **more)
        try:
            self._generator.enqueue(job)
        except AssertionError as error:
            return Failure(kind="refused", message=f"ExLlamaV2 declines the request: {error}")
        return job

    def _finish(self, jobs: list[Any]) -> list[dict[str, Any]]:
        outputs = standalone.finish(self._generator, jobs)
        counters = ("accepted_draft_tokens", "rejected_draft_tokens") if self._speculates else ()
        for output in outputs:
            last = output.get("last", {})
            if missing := [key for key in ("eos_reason", *counters) if key not in last]:
                raise SURFACE.moved(f"a job's last result has no {missing[0]!r}")
            if not output["ids"]:
                raise SURFACE.moved("a job's results have no 'token_ids'")
        return outputs

    def _generation(self, request: Request, output: Mapping[str, Any]) -> Generation:
        last, token_ids = output["last"], tuple(output["ids"])
        accepted, rejected = last.get("accepted_draft_tokens"), last.get("rejected_draft_tokens")
        generation = Generation(
            token_ids=token_ids,
            text=output["text"],
            pieces=self._checkpoint.pieces(request.prompt_ids, token_ids),
            finish_reason=_ENDINGS.get(last["eos_reason"], last["eos_reason"]),
            counters=Counters(drafted=accepted + rejected, accepted=accepted) if self._speculates else None,
        )
        if uses_spare(len(token_ids), generation.finish_reason, request.max_tokens, self._spare):
            return cut(generation, request.max_tokens, "length")
        return generation

    def _teacher_forced(self, request: Request, token_ids: Sequence[int]) -> list[Logprobs]:
        prompt = list(request.prompt_ids)
        token_ids = scorable(prompt, token_ids, self._info.context_length, self._info.vocabulary.size)
        logits = standalone.forced_logits(self._generator, prompt, token_ids) if token_ids else []
        return standalone.listed_rows(self._generator, logits, token_ids)


def _download(name: str, revision: str | None = None) -> str:
    try:
        return standalone.download(name, revision)
    except Exception as error:
        raise UsageError(f"{name} cannot be downloaded ({summarise(error)}). Give its folder.") from error

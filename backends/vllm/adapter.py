"""The vllm backend, on the `LLM` API."""

import contextlib
import dataclasses
import importlib.metadata
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast, get_args

from .. import memory, preloading
from ..checkpoint import Checkpoint, as_ids, dtype_for_noise, stored_dtype
from ..errors import RefusedError, UsageError, as_failure, did_you_mean, reject_misspelt_method
from ..logprobs import has_raw_logits, read_distributions, read_scores, scorable
from ..protocol import Backend
from ..shortages import shortage_at_start
from ..standalone import Logprobs, forbid_tf32
from ..values import (
    OPTIONAL_KEYS,
    OWN_CHOICES,
    TOP_CHOICES,
    Counters,
    Distribution,
    EngineInfo,
    Event,
    Failure,
    Generation,
    Message,
    ModelInfo,
    Request,
    Spec,
    TokenScore,
    Trace,
)
from . import ascend, cpu, failures, repro, settings, sizing, speculation, tracing
from .api import REQUIRED, SURFACE
from .counters import per_request_counters, per_request_steps, total_counters
from .sampling import NEUTRAL_OPTIONS, check_params, sampling_fields, stepping_fields
from .search import SEARCH
from .snippet import PROJECT, snippet
from .standalone import IN_PROCESS, by_id, decoded_rows, forced_rows, most_logprobs
from .stepping import Reply, run_wave

_NAMES_NO_FOLDER = ("ngram", "[ngram]", "ngram_gpu", "suffix")
# Nobody deploys a model as small as this, so it need not be cast down as vLLM would.
_TINY_BYTES = 2**26


@SURFACE.guard
class VllmBackend(Backend):
    methods = speculation.METHODS
    requires = ("vllm",)
    variable_prefixes = ("VLLM_", "FLASHINFER_", *ascend.VARIABLE_PREFIXES)
    search = SEARCH
    preload = preloading.VLLM
    proven = True
    explain = staticmethod(failures.explain)
    reproducer = staticmethod(repro.reproducer)
    snippet = staticmethod(snippet)
    project = PROJECT

    def describe(self) -> ModelInfo:
        self._on_cpu = cpu.prepare_variables()
        os.environ.update(IN_PROCESS | os.environ)
        options = self.setup.options
        self._checkpoint = Checkpoint(self.setup.model, options, options.get("tokenizer"))
        if "speculators_config" in self._checkpoint.read_json("config.json"):
            raise UsageError(
                f"{self.setup.model} is a drafter, with which vLLM would speculate on both sides. "
                "Give its target with --model, and it with --spec eagle3:model=NAME."
            )
        SURFACE.require(*REQUIRED)
        import vllm

        self._arguments = settings.engine_arguments(self.setup, on_cpu=self._on_cpu)
        if "dtype" not in self._arguments and self._is_tiny_float32():
            self._arguments["dtype"] = "float32"
        if self._arguments.get("dtype") == "float32":
            forbid_tf32()
        config = settings.model_config(self._arguments)
        given, _ = settings.given_arguments(self.setup)
        changed = {name: value for name, value in self._arguments.items() if name not in given}
        if not self._on_cpu:
            changed |= {name: value for name, value in IN_PROCESS.items() if os.environ[name] == value}
        eos_ids = as_ids(self._checkpoint.tokenizer.eos_token_id)
        eos_ids += as_ids(config.try_get_generation_config().get("eos_token_id"))
        self._info = self._checkpoint.describe(
            vllm.__version__,
            ["vllm", *_plugins(cpu.own_package())],
            config.hf_text_config.to_dict(),
            self._checkpoint.vocabulary(config.get_vocab_size(), sorted(set(eos_ids))),
            config.max_model_len,
            neutral_options=NEUTRAL_OPTIONS,
            chat_features=("structured", "reasoning") if options.get("reasoning_parser") else ("structured",),
            before_top_p=("temperature", "top_k"),
            request_keys=OPTIONAL_KEYS,
            changed_defaults=changed,
        )
        return self._info

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        return self._checkpoint.encode(prompt, options)

    def check_spec(self, spec: Spec) -> None:
        import vllm
        from vllm.config import SpeculativeConfig

        offered = get_args(getattr(vllm.config.speculative, "SpeculativeMethod", None))
        if spec.method is not None and offered:
            reject_misspelt_method(spec.method, (*offered, *self.methods))
        known = {field.name for field in dataclasses.fields(SpeculativeConfig)}
        for key in speculation.speculative_config(spec).keys() - known:
            raise UsageError(f"vLLM {vllm.__version__} has no setting {key!r}.{did_you_mean(key, known)}")
        if spec.model not in (None, *_NAMES_NO_FOLDER) and spec.method not in (None, "custom_class"):
            Checkpoint(spec.model or "", spec.options)

    def check_request(self, request: Request) -> None:
        check_params(request)
        if len(request.prompt_ids) == self._info.context_length:
            raise UsageError(
                "The prompt fills the context, and vLLM needs room for one token. "
                "--engine max_model_len=N sets the context."
            )

    def pins(self, specs: Sequence[Spec]) -> Mapping[str, Any]:
        plain = settings.try_watched(self._arguments, None) or {}
        pins: dict[str, Any] = {}
        for spec in specs:
            resolved = settings.try_watched(self._arguments, speculation.speculative_config(spec)) or {}
            # Speculation turns features off and lengths down, so the least suits every spec.
            for name, value in resolved.items():
                if value != plain.get(name, value):
                    pins[name] = min(value, pins.get(name, value))
        if not self._on_cpu:
            # The start will say what is wrong with a config that does not resolve.
            with contextlib.suppress(Exception):
                pins |= self._sizes(pins)
        return pins

    def start(self, spec: Spec | None) -> EngineInfo:
        import vllm
        from vllm.platforms import current_platform

        arguments = dict(self._arguments)
        if spec is None:
            arguments |= settings.FOR_PLAIN
            arguments.pop(settings.PER_REQUEST, None)
        else:
            arguments["speculative_config"] = speculation.speculative_config(spec)
            settings.refuse_if_invalid(self._arguments, arguments["speculative_config"])
            if settings.PER_REQUEST in settings.engine_fields():
                arguments[settings.PER_REQUEST] = "detailed"
        try:
            self._llm = vllm.LLM(**arguments)
        except (ValueError, RuntimeError, AssertionError) as error:
            failure = as_failure(error)
            if spec is not None and failures.declines(failure.message) and not shortage_at_start(failure):
                raise RefusedError(f"vLLM declines the spec: {settings.reason(error)}") from error
            raise
        config = self._llm.llm_engine.vllm_config
        self._device = str(current_platform.device_type)
        self._may_skip_drafts = spec is not None and (spec.method or "").startswith(("ngram", "suffix"))
        dtype, cache = str(config.model_config.dtype).removeprefix("torch."), config.cache_config
        quantised = bool(config.model_config.quantization) or cache.cache_dtype not in ("auto", dtype)
        room = in_float32 = self._on_cpu and _twin_fits(config)
        if not self._on_cpu:
            room = (cache.gpu_memory_utilization or 1) <= sizing.HALF
            # Not every platform tells its memory.
            with contextlib.suppress(NotImplementedError):
                in_float32 = sizing.needs_of(config, self._checkpoint.weight_bytes()).fits_in_float32
        return EngineInfo(
            dtype=dtype_for_noise(dtype, quantised=quantised),
            device=self._device,
            room_for_another=room,
            fits_in_float32=in_float32 and not quantised,
            settings=settings.watched(config)
            | (cpu.flaws() if self._on_cpu else {})
            | {
                "block_size": config.cache_config.block_size,
                "enforce_eager": config.model_config.enforce_eager,
                "quantization": config.model_config.quantization,
            },
            boundaries=settings.boundaries(config),
            cache_tokens=settings.cache_tokens(config),
            batch_size=config.scheduler_config.max_num_seqs,
        )

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        from vllm.exceptions import VLLMValidationError

        wave = list(map(_as_sent, requests))
        replies = run_wave(self._llm, wave, lambda error: isinstance(error, ValueError | VLLMValidationError))
        return list(map(self._reply, requests, replies))

    def generate_with_logprobs(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        count = min(OWN_CHOICES, most_logprobs(self._llm))
        return self.generate([dataclasses.replace(request, logprobs=count) for request in requests])

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        rows = self._teacher_forced(request, token_ids, TOP_CHOICES)
        return read_scores(rows, request.prompt_ids, token_ids, self._checkpoint.pieces)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution] | None:
        count = most_logprobs(self._llm)
        return read_distributions(self._teacher_forced(request, token_ids, count), token_ids, count)

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        if self._device == ascend.DEVICE and not has_raw_logits(request, NEUTRAL_OPTIONS):
            return None
        rows = decoded_rows(self._llm, request.prompt_ids, sampling_fields(request), token_ids)
        return read_scores(rows, request.prompt_ids, token_ids, self._checkpoint.pieces)

    def trace(self, requests: Sequence[Request], index: int, token_ids: Sequence[int]) -> Trace | None:
        return tracing.trace(self._llm, _as_sent(requests[index]), token_ids)

    def counters(self) -> Counters | None:
        return total_counters(_samples(self._llm.get_metrics()))

    def _is_tiny_float32(self) -> bool:
        is_float32 = stored_dtype(self._checkpoint.text_config()) == "float32"
        return is_float32 and (self._checkpoint.weight_bytes() or _TINY_BYTES) < _TINY_BYTES

    def _sizes(self, pins: Mapping[str, Any]) -> dict[str, Any]:
        """For an accelerator: what makes the engine fit, and the prefill chunk of `vllm serve`."""
        arguments, given = {**self._arguments, **pins}, self.setup.options
        config = settings.as_served(arguments)
        needs = sizing.needs_of(config, self._checkpoint.weight_bytes())
        sizes = needs.arguments(config.scheduler_config.max_num_seqs)
        if given.keys() & {"gpu_memory_utilization", "kv_cache_memory_bytes", "cpu_offload_gb"}:
            sizes.pop("gpu_memory_utilization", None)
        sizes = {name: value for name, value in sizes.items() if name not in given}
        scheduler = settings.as_served(arguments | sizes).scheduler_config
        if scheduler.enable_chunked_prefill and "max_num_batched_tokens" not in given:
            sizes["max_num_batched_tokens"] = scheduler.max_num_batched_tokens
        return sizes

    def _reply(self, request: Request, reply: Reply) -> Generation | Failure:
        if reply.refusal:
            return Failure(
                kind="refused", message=f"vLLM declines the request: {settings.reason(reply.refusal)}"
            )
        first, *others = (self._generation(request, choice) for _, choice in sorted(reply.choices.items()))
        return dataclasses.replace(
            first, others=tuple(others), events=cast("tuple[Event, ...]", tuple(reply.events))
        )

    def _generation(self, request: Request, output: Any) -> Generation:
        metrics = getattr(output, "spec_decode_metrics", None)
        summary = None if metrics is None else metrics.to_dict()
        listed = request.logprobs
        # A row beyond the last token is kept, since a client would get it too.
        token_ids = [*output.token_ids, *[-1] * len(output.logprobs)]
        return Generation(
            token_ids=tuple(output.token_ids),
            text=output.text,
            pieces=self._checkpoint.pieces(request.prompt_ids, output.token_ids),
            finish_reason=output.finish_reason,
            counters=None if summary is None else per_request_counters(summary),
            steps=None
            if summary is None
            else per_request_steps(summary, len(output.token_ids), may_skip=self._may_skip_drafts),
            logprobs=None
            if listed is None
            else tuple(read_distributions(by_id(output.logprobs), token_ids, max(listed, 1))),
        )

    def _teacher_forced(self, request: Request, token_ids: Sequence[int], count: int) -> list[Logprobs]:
        valid = scorable(request.prompt_ids, token_ids, None, self._info.vocabulary.size)
        rows = forced_rows(self._llm, request.prompt_ids, valid, count)
        if not rows and valid and len(request.prompt_ids) + 1 < (self._info.context_length or 0):
            raise RefusedError("the prompt logprobs of so long a prompt might not fit in memory")
        return rows


def _as_sent(request: Request) -> dict[str, Any]:
    return {"prompt": request.prompt_ids, "params": sampling_fields(request), **stepping_fields(request)}


def _plugins(package: Path) -> list[str]:
    """Their packages. An editable one, as in Ascend's images, does not lie beside vLLM."""
    beside = [path.name for path in package.parent.glob("vllm_*") if path.name.isidentifier()]
    entries = importlib.metadata.entry_points(group="vllm.platform_plugins")
    return sorted({*beside, *(entry.module.partition(".")[0] for entry in entries)})


def _samples(metrics: Sequence[Any]) -> Iterator[tuple[str, int, float]]:
    for metric in metrics:
        values = [metric.value] if hasattr(metric, "value") else getattr(metric, "values", ())
        yield from ((metric.name, position, value) for position, value in enumerate(values))


def _twin_fits(config: Any) -> bool:
    """On an accelerator an engine takes most of the memory, so this is asked only of a CPU."""
    import psutil

    process = psutil.Process()
    used = sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
    # The twin may hold a drafter as large as the target.
    return (memory.free_bytes() or 0) > 2 * used + (config.cache_config.kv_cache_memory_bytes or 0)

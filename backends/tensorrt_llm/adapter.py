"""The tensorrt-llm backend, on the `LLM` API and its PyTorch runtime."""

import os
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..checkpoint import Checkpoint, dtype_for_noise
from ..errors import EngineError, RefusedError, UsageError, summarise
from ..logprobs import has_raw_logits, scorable
from ..protocol import Backend
from ..shortages import shortage_at_start
from ..standalone import through_first_other
from ..surface import argument_names
from ..transformers import scoring
from ..transformers.standalone import resolution_of
from ..values import (
    LISTED_TOKENS,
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
from ..vllm.settings import reason
from . import counters, endings, limits, repro, settings, speculation
from .api import REQUIRED, SURFACE
from .sampling import NEUTRAL_OPTIONS, checked_params
from .search import SEARCH
from .standalone import read_stream, run_alone


@SURFACE.guard
class TensorRTLLMBackend(Backend):
    methods = speculation.METHODS
    requires = ("tensorrt_llm",)
    variable_prefixes = ("TRTLLM_", "TLLM_", "FORCE_DETERMINISTIC", "FLASHINFER_")
    search = SEARCH
    reproducer = staticmethod(repro.reproducer)
    _llm: Any = None

    def describe(self) -> ModelInfo:
        os.environ.update(settings.VARIABLES | os.environ)
        SURFACE.require(*REQUIRED)
        import tensorrt_llm

        options = self.setup.options
        settings.check_options(options)
        self._checkpoint = checkpoint = Checkpoint(self.setup.model, options, options.get("tokenizer"))
        config = checkpoint.text_config()
        self._context = settings.context_length(options, config)
        self._arguments = settings.engine_arguments(self.setup, self._context)
        settings.with_cache_config(self._arguments)
        self._vocabulary = checkpoint.vocabulary(config.get("vocab_size"), checkpoint.eos_ids({}))
        self._dtype = settings.dtype_in_use(self.setup.dtype, config)
        engine = tensorrt_llm.__version__, ["tensorrt_llm"]
        return checkpoint.describe(
            *engine,
            config,
            self._vocabulary,
            self._context,
            neutral_options=NEUTRAL_OPTIONS,
            changed_defaults=settings.changed_defaults(self._arguments, self.setup, config),
        )

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        return self._checkpoint.encode(prompt)

    def check_spec(self, spec: Spec) -> None:
        speculation.check(spec)
        if drafter := speculation.translate(spec).drafter:
            Checkpoint(drafter, {})

    def check_request(self, request: Request) -> None:
        self._params(request)
        if len(request.prompt_ids) >= self._context:
            raise UsageError(
                f"The prompt is too long: it leaves no room in max_seq_len={self._context}, "
                "which --engine sets."
            )

    def pins(self, specs: Sequence[Spec]) -> Mapping[str, Any]:
        import tensorrt_llm

        pins: dict[str, Any] = {}
        cache = self.setup.options.get("kv_cache_config", {})
        if "enable_block_reuse" not in cache and "cache_salt" not in argument_names(
            tensorrt_llm.LLM.generate_async
        ):
            # A reused prefix gives no logits, and this release cannot be told to leave one alone.
            pins["kv_cache_config"] = {**cache, "enable_block_reuse": False}
        for spec in () if self._arguments.get("disable_overlap_scheduler") else specs:
            try:
                mode = speculation.make_config(speculation.translate(spec)).spec_dec_mode
            except RefusedError:
                continue
            if not mode.support_overlap_scheduler():
                pins["disable_overlap_scheduler"] = True
        return pins

    def start(self, spec: Spec | None) -> EngineInfo:
        import tensorrt_llm

        arguments = settings.with_cache_config(self._arguments)
        self._decoding = None
        if spec is not None:
            translated = speculation.translate(spec)
            limits.refuse_spec(spec, translated, self._checkpoint)
            self._decoding = speculation.make_config(translated)
            arguments["speculative_config"] = speculation.make_config(speculation.downloaded(translated))
        try:
            self._llm = tensorrt_llm.LLM(**arguments)
        except (ValueError, RuntimeError, AssertionError) as error:
            raise _start_error(error, speculative=spec is not None) from error
        quantised = settings.is_quantised(self._arguments, self._checkpoint)
        return EngineInfo(
            dtype=dtype_for_noise(self._dtype, quantised=quantised),
            device="cuda",
            settings={key: value for key, value in self._arguments.items() if key not in ("model", "dtype")},
            boundaries=settings.boundaries(self._llm),
            batch_size=self._arguments["max_batch_size"],
        )

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        # All are submitted before any is awaited, so that they run together.
        submitted = [self._submit(request) for request in requests]
        return [
            result if isinstance(result, Failure) else self._await(request, result)
            for request, result in zip(requests, submitted, strict=True)
        ]

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        return self._scores(self._teacher_forced(request, token_ids), request, token_ids)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution] | None:
        rows = zip(self._teacher_forced(request, token_ids), token_ids, strict=False)
        return [scoring.list_row(row, token_id, LISTED_TOKENS, self._torch_dtype) for row, token_id in rows]

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        # The engine returns its logits as they were before the processors.
        if request.temperature or not has_raw_logits(request, NEUTRAL_OPTIONS):
            return None
        plain = replace(request, max_tokens=max(len(token_ids), 1), stop=(), options={})
        output = self._run_alone(plain, return_generation_logits=True).outputs[0]
        own, rows = list(output.token_ids), output.generation_logits
        # Rows that are missing or out of step would convict a sound token.
        if rows is None or len(rows) < len(own):
            return None
        if any(row[token_id] < row.max() for row, token_id in zip(rows, own, strict=False)):
            return None
        return self._scores(rows[: through_first_other(own, token_ids)], request, token_ids)

    def stop(self) -> None:
        # Its workers are MPI processes, which may be outside our process group.
        if self._llm is not None:
            self._llm.shutdown()

    def _params(self, request: Request, **more: Any) -> Any:
        return checked_params(request, self._vocabulary, self._checkpoint.tokenizer, **more)

    def _submit(self, request: Request) -> Any:
        from tensorrt_llm.llmapi import RequestError

        if self._decoding and (limit := limits.silent_limit(request, self._decoding, self._llm.args)):
            return Failure(kind="refused", message=limit, sent=False)
        params = self._params(request)
        try:
            return self._llm.generate_async(list(request.prompt_ids), params, streaming=request.stream)
        except (ValueError, RequestError) as error:
            return _as_refusal(error)

    def _await(self, request: Request, result: Any) -> Generation | Failure:
        from tensorrt_llm.llmapi import RequestError

        try:
            streamed = read_stream(result if request.stream else ())
            output = result.result().outputs[0]
        except RequestError as error:
            return _as_refusal(error)
        whole = endings.read_output(request, output, self._checkpoint, self._vocabulary)
        if request.stream:
            whole = endings.with_stream(whole, streamed, output)
        return replace(whole, counters=self._decoding and counters.of_result(result, self._decoding))

    def _run_alone(self, request: Request, **more: Any) -> Any:
        """For the plain side only: asked for logits, some speculative engines die."""
        reuses = self._arguments["kv_cache_config"].get("enable_block_reuse", True)
        salts = reuses and "cache_salt" in argument_names(self._llm.generate_async)
        return run_alone(
            self._llm, request.prompt_ids, self._params(request, detokenize=False, **more), salts
        )

    def _teacher_forced(self, request: Request, token_ids: Sequence[int]) -> Any:
        """From the logits, since `prompt_logprobs` came late, and at first listed only the best tokens."""
        fed = scorable(request.prompt_ids, token_ids[:-1], self._context - 1, self._vocabulary.size)
        sequence = (*request.prompt_ids, *fed)
        if len(sequence) * (self._vocabulary.size or 0) > settings.MOST_LOGITS:
            raise RefusedError("the logits of so long a prompt might not fit in memory")
        whole = Request(prompt_ids=sequence, max_tokens=1)
        rows = self._run_alone(whole, return_context_logits=True).context_logits
        if rows is None or len(rows) != len(sequence):
            raise RefusedError(
                f"TensorRT-LLM gave {0 if rows is None else len(rows)} rows of logits for {len(sequence)} "
                "tokens, as it does when it reuses cache blocks"
            )
        return rows[len(request.prompt_ids) - 1 :]

    def _scores(self, rows: Any, request: Request, token_ids: Sequence[int]) -> list[TokenScore]:
        sequence = [*request.prompt_ids, *token_ids]
        return [
            scoring.score_row(
                self._checkpoint, row, sequence, position, resolution_of(row, self._torch_dtype)
            )
            for position, row in enumerate(rows[: len(token_ids)], start=len(request.prompt_ids))
        ]

    @property
    def _torch_dtype(self) -> Any:
        import torch

        return getattr(torch, self._dtype)


def _as_refusal(error: Exception) -> Failure:
    if not limits.declines(str(error)):
        raise error
    return Failure(kind="refused", message=f"TensorRT-LLM declines the request: {reason(error)}")


def _start_error(error: BaseException, *, speculative: bool) -> Exception:
    """What fails in an MPI worker arrives as the cause of an error that says nothing."""
    log = "".join(traceback.format_exception(error))
    while isinstance(error, RuntimeError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    failure = Failure(kind="crash", message=summarise(error), log=log)
    declined = limits.declines(failure.message) and not shortage_at_start(failure)
    if speculative and declined and isinstance(error, Exception):
        return RefusedError(f"TensorRT-LLM declines the spec: {reason(error)}")
    return EngineError(failure)

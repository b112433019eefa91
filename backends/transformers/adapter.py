"""The transformers backend. Modules that import torch are imported late, in the worker."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .. import boundaries, chat, preloading
from ..checkpoint import Checkpoint
from ..errors import RefusedError, UsageError, as_failure
from ..protocol import Backend
from ..values import (
    OWN_CHOICES,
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
    Trace,
    stop_ids,
)
from . import arguments, loading, repro, scoring, speculation, tracing
from .counting import DraftCounter
from .refusals import is_refusal, ruins_the_process
from .search import SEARCH
from .snippet import PROJECT, snippet
from .standalone import Assisted, CollectingStreamer


class TransformersBackend(Backend):
    methods = speculation.METHODS
    requires = ("transformers", "torch")
    variable_prefixes = ("TRANSFORMERS_",)
    # Assisted generation takes one request at a time, and the models are put back after each.
    independent_requests = True
    search = SEARCH
    preload = preloading.TRANSFORMERS
    proven = True
    reproducer = staticmethod(repro.reproducer)
    snippet = staticmethod(snippet)
    project = PROJECT

    def describe(self) -> ModelInfo:
        import transformers

        self._options = arguments.EngineOptions(self.setup.options)
        self._checkpoint = Checkpoint(self.setup.model, self.setup.options)
        config = loading.load_config(self._checkpoint, self._options.loading).get_text_config()
        self._vocabulary = self._checkpoint.vocabulary(
            getattr(config, "vocab_size", None), loading.eos_ids(self._checkpoint, config)
        )
        return self._checkpoint.describe(
            transformers.__version__,
            ["transformers"],
            config.to_dict(),
            self._vocabulary,
            loading.context_length(config),
            before_top_p=("temperature", "top_k"),
            boundaries=boundaries.of_config(config.to_dict()) | self._options.boundaries,
            neutral_options=chat.PROMPT_OPTIONS,
            request_keys=("min_p", "logprobs"),
        )

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        return self._checkpoint.encode(prompt, options)

    def check_spec(self, spec: Spec) -> None:
        speculation.check(spec, self._options)

    def check_request(self, request: Request) -> None:
        arguments.check_options(chat.decoding_options(request))
        # With none, `generate` is given an id outside the vocabulary, which this penalty would index by.
        if "exponential_decay_length_penalty" in request.options and not stop_ids(request, self._vocabulary):
            raise UsageError("exponential_decay_length_penalty needs an EOS or a stop id. Remove ignore_eos.")

    def start(self, spec: Spec | None) -> EngineInfo:
        if spec is not None:
            speculation.refuse_unknown_method(spec)
        self._model, missing = loading.load_model(
            self._checkpoint, self.setup.dtype, self._options.device, self._options.loading
        )
        self._engine = Assisted(self._model, self._checkpoint.tokenizer, self._options.generation)
        if spec is not None:
            speculation.turn_on(spec, self._engine, self._options)
        return loading.describe_loaded(self._model, missing)

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        return [self._generate_or_fail(request) for request in requests]

    def generate_with_logprobs(self, requests: Sequence[Request]) -> Sequence[Generation]:
        return [self._generate(request, logprobs=True) for request in requests]

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        if self._options.changes_logits:
            return None
        with self._leaving_no_trace():
            return scoring.teacher_forced(self._model, self._checkpoint, request.prompt_ids, token_ids)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution] | None:
        if self._options.changes_logits:
            return None
        with self._leaving_no_trace():
            return scoring.distributions(self._model, request.prompt_ids, token_ids)

    def drafter_distributions(
        self, request: Request, token_ids: Sequence[int]
    ) -> Sequence[Distribution] | None:
        keywords = self._engine.speculation
        # Only a whole model with the target's vocabulary can be run by itself on the target's ids.
        if "assistant_model" not in keywords or keywords.keys() & {"assistant_tokenizer", "speculation_type"}:
            return None
        with self._leaving_no_trace():
            return scoring.distributions(keywords["assistant_model"], request.prompt_ids, token_ids)

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore]:
        keywords = arguments.for_request(request, self._vocabulary)
        return scoring.step_by_step(self._engine, self._checkpoint, keywords, token_ids)

    def trace(self, requests: Sequence[Request], index: int, token_ids: Sequence[int]) -> Trace | None:
        return tracing.trace(
            self._engine, arguments.for_request(requests[index], self._vocabulary), token_ids
        )

    def _generate_or_fail(self, request: Request) -> Generation | Failure:
        """The models are put back after an exception too, so most need no restart."""
        try:
            return self._generate(request, logprobs=request.logprobs is not None)
        except UsageError:
            raise
        except Exception as error:
            if ruins_the_process(error):
                raise
            return as_failure(error)

    def _generate(self, request: Request, *, logprobs: bool = False) -> Generation:
        streamer, counter = CollectingStreamer() if request.stream else None, DraftCounter()
        if self._engine.speculation:
            counter.watch(self._model)
        more = {"output_scores": True, "return_dict_in_generate": True} if logprobs else {}
        try:
            output = self._engine.call(
                arguments.for_request(request, self._vocabulary), streamer=streamer, **more
            )
        except Exception as error:
            if counter.calls <= 1 and is_refusal(error):
                raise RefusedError(str(error)) from error
            raise
        token_ids = getattr(output, "sequences", output)[0, len(request.prompt_ids) :].tolist()
        streamed = None if streamer is None else streamer[len(request.prompt_ids) :]
        generation = self._generation(request, token_ids, streamed)
        listed = self._listed(output.scores, token_ids) if logprobs else None
        return replace(
            generation, counters=_counters(counter), steps=tuple(counter.steps) or None, logprobs=listed
        )

    def _listed(self, scores: Sequence[Any], token_ids: Sequence[int]) -> tuple[Distribution, ...]:
        rows = zip(scores, token_ids, strict=False)
        return tuple(scoring.list_row(row[0], id_, OWN_CHOICES, self._model.dtype) for row, id_ in rows)

    def _generation(self, request: Request, token_ids: list[int], streamed: list[int] | None) -> Generation:
        pieces = self._checkpoint.pieces(request.prompt_ids, token_ids)
        ended_by_id = bool(token_ids) and token_ids[-1] in stop_ids(request, self._vocabulary)
        stopped = ended_by_id or any(stop in "".join(pieces) for stop in request.stop)
        return Generation(
            token_ids=tuple(token_ids),
            text=self._checkpoint.decode(token_ids, special_tokens=False),
            pieces=pieces,
            # `generate` gives no reason, so it is read off the output.
            finish_reason="stop" if stopped or len(token_ids) < request.max_tokens else "length",
            streamed=None if streamed is None else self._streamed(streamed),
        )

    def _streamed(self, token_ids: list[int]) -> Generation:
        text = self._checkpoint.decode(token_ids, special_tokens=False)
        return Generation(token_ids=tuple(token_ids), text=text)

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._engine.restore()


def _counters(counter: DraftCounter) -> Counters | None:
    counters = replace(Counters.of_steps(counter.steps), rejections=counter.rejections)
    return counters if counter.watching else None

"""What an adapter must do. It drives its engine and nothing else: judging is the harness's job."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from .search import SearchSpace
from .snippets import Project, Snippet, SnippetJob
from .values import (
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
    Trace,
)


class Backend(ABC):
    """One launch of one engine.

    The harness reads the class attributes in its own process, where the engine may not be installed,
    so import the engine inside the methods. `describe` is called first. `encode` and the checks may
    be called before `start`, and the rest only after it.

    Raise UsageError for bad input and RefusedError for what the engine declines. Any other exception
    is a crash, after which the instance is not used again.
    """

    #: The methods that the adapter translates for its engine.
    methods: ClassVar[tuple[str, ...]]
    default_specs: ClassVar[tuple[str, ...]] = ("ngram",)
    #: In place of the harness's default, for an engine that cannot load that.
    default_model: ClassVar[str | None] = None
    #: `module:Class` that builds tiny models and noisy copies, for an engine with a format of its own.
    model_builder: ClassVar[str | None] = None
    #: Whose EAGLE heads it loads. The two differ in labels, biases and the numbering of layers.
    head_layout: ClassVar[Literal["vllm", "sglang"]] = "vllm"
    #: False for an engine whose environment need not have torch. Ours then builds the tiny models.
    has_torch: ClassVar[bool] = True
    #: Modules that the worker's interpreter must have.
    requires: ClassVar[tuple[str, ...]] = ()
    #: Prefixes of the environment variables that can change the engine's output.
    variable_prefixes: ClassVar[tuple[str, ...]] = ()
    #: True if a request cannot be affected by its neighbours or by earlier ones. Requests are then
    #: sent and cached one by one.
    independent_requests: ClassVar[bool] = False
    #: True if the adapter only talks to a server. It then runs under our interpreter, with our packages,
    #: and `describe` is called on the first instance alone.
    is_client: ClassVar[bool] = False
    #: What `fuzz` and the `processors` suite may vary.
    search: ClassVar[SearchSpace] = SearchSpace()
    #: `module:function` that imports the engine and does nothing else. Where that is safe, it is called
    #: once and the workers are forked from that process.
    preload: ClassVar[str | None] = None
    #: False until the adapter has passed the conformance suite on the engine itself.
    proven: ClassVar[bool] = False
    #: How the engine's own project wants a bug reported.
    project: ClassVar[Project | None] = None

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def describe(self) -> ModelInfo:
        """Read the model's settings and tokenizer, without loading its weights."""

    @abstractmethod
    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        """Tokenise a text as it is, or messages through the chat template. `options` are the case's."""

    def check_spec(self, spec: Spec) -> None:
        """Raise UsageError for a mistake in `spec`, so that it is known before anything starts."""
        return

    def check_request(self, request: Request) -> None:
        """Raise UsageError for a mistake in the request's options."""
        return

    def pins(self, specs: Sequence[Spec]) -> Mapping[str, Any]:
        """The options that the engine would silently change along with one of `specs`, as changed.

        They are added to the setup of both sides, and `describe` is called again.
        """
        return {}

    @abstractmethod
    def start(self, spec: Spec | None) -> EngineInfo:
        """Load the engine, plainly if `spec` is None. The two may differ in speculation alone."""

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        """Run the requests together, asking for no logprobs, and answer in the same order."""

    def generate_with_logprobs(self, requests: Sequence[Request]) -> Sequence[Generation | Failure] | None:
        """As `generate`, with up to OWN_CHOICES of the logprobs that each token was chosen from."""
        return None

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        """Score each of `token_ids` after the prompt, in one teacher-forced pass, or return None."""
        return None

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution] | None:
        """As `score`, for the sampling check. Override it to list more tokens, up to LISTED_TOKENS.

        Apply none of the request's sampling settings: the harness does that.
        """
        scores = self.score(request, token_ids)
        return None if scores is None else [Distribution.of_score(score) for score in scores]

    def drafter_distributions(
        self, request: Request, token_ids: Sequence[int]
    ) -> Sequence[Distribution] | None:
        """The same by the drafter, on the speculative side. They only tell the check where to look."""
        return None

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        """Score `token_ids` step by step in the decoding loop, after the logits processors.

        An engine that cannot be made to emit given tokens scores them up to and including the first
        one that it would not have chosen. One that has no such scores returns None.
        """
        return None

    def trace(self, requests: Sequence[Request], index: int, token_ids: Sequence[int]) -> Trace | None:
        """On the speculative side: run the requests, and compare the model's insides with plain decoding's.

        `token_ids` are the output of the request at `index`, up to a wrong token. See `backends.tracing`.
        """
        return None

    def counters(self) -> Counters | None:
        """Totals since the start, for an engine that does not count per request."""
        return None

    @staticmethod
    def explain(failure: Failure, log: str) -> Failure:
        """Improve a crash or a hang with what the engine printed. It is called in the harness's process."""
        return failure

    @staticmethod
    def reproducer(
        setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]
    ) -> str | None:
        """The engine's part of a bundle's repro.py (see repro.py). It is called in the harness's process."""
        return None

    @staticmethod
    def snippet(job: SnippetJob) -> Snippet | None:
        """The engine's part of the script in a bundle's issue.md (see snippets/). It is called there too."""
        return None

    def stop(self) -> None:
        """Release what the end of the process would not. It may be called before `start`."""
        return

    def _pin(self, specs: Sequence[Spec]) -> Setup | None:
        if not (pins := self.pins(specs)):
            return None
        self.setup = replace(self.setup, options={**self.setup.options, **pins})
        return self.setup

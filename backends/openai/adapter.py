"""The openai backend. Modules that import httpx are imported late, in the worker."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..chat import has_media
from ..errors import EngineError, RefusedError, UsageError, did_you_mean
from ..http.answers import answer, concurrency_of
from ..http.standalone import together
from ..logprobs import has_raw_logits
from ..protocol import Backend
from ..search import SearchSpace
from ..values import (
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
    is_crash_or_hang,
)
from ..vllm import sampling, speculation
from ..vllm.search import cycle, request_options
from ..vllm.snippet import PROJECT
from . import repro
from .bodies import check_options, serve_arguments
from .by_bias import follow_by_bias
from .snippet import snippet
from .totals import OwnTotals

if TYPE_CHECKING:
    from .launcher import LaunchedVllm
    from .server import OpenAIServer

_TRTLLM_OPTIONS = ("tokenizer", "max_draft_len")


def _neutral_options() -> tuple[str, ...]:
    from ..http.tokens import TEMPLATE_OPTIONS

    # /tokenize does not take these, so the ids that it gives would be of another prompt.
    unscored = ("documents", "reasoning_effort")
    neutral = (*sampling.NEUTRAL_OPTIONS, *TEMPLATE_OPTIONS, "top_logprobs", "user")
    return tuple(key for key in dict.fromkeys(neutral) if key not in unscored)


def _whole_prompt(request: Request) -> Sequence[int]:
    """None of it, and so no scores, where the ids leave out an image."""
    return () if has_media(request.prompt) else request.prompt_ids


@contextmanager
def _as_refusal() -> Iterator[None]:
    """A server that will not score, say for want of a key, leaves the run without scores and no worse."""
    try:
        yield
    except UsageError as error:
        raise RefusedError(str(error)) from error


class OpenAIBackend(Backend):
    methods = speculation.METHODS
    default_specs = ("server",)
    is_client = True
    search = SearchSpace(request_options=request_options, cycle=cycle)
    proven = True
    reproducer = staticmethod(repro.reproducer)
    snippet = staticmethod(snippet)
    project = PROJECT

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._launched: LaunchedVllm | None = None
        self._server: OpenAIServer | None = None
        self._totals: OwnTotals | None = None
        self._speculates = False

    def describe(self) -> ModelInfo:
        from .twins import check_twins

        if self.setup.serve_arguments is None:
            known = ("concurrency", *_TRTLLM_OPTIONS)
            for key in self.setup.options.keys() - set(known):
                raise UsageError(
                    f"--engine {key}: a running server's options cannot be changed, and the client has only "
                    f"`concurrency`, and two for trtllm-serve.{did_you_mean(key, known)}"
                )
        concurrency_of(self.setup.options)
        servers = [self._any_server()]
        if self.setup.plain_url and self.setup.spec_url:
            servers.append(self._connect(self.setup.spec_url))
            check_twins(*servers)
        tokenizer = servers[0].tokenizer
        flags = serve_arguments(self.setup) if self._launched else ()
        has_reasoning_parser = any(flag.replace("_", "-").startswith("--reasoning-parser") for flag in flags)
        has_template = tokenizer is None or tokenizer.has_chat_template()
        return ModelInfo(
            engine_version=servers[-1].version(),
            engine_commit=self._launched.commit if self._launched else None,
            vocabulary=servers[0].vocabulary(),
            context_length=min(filter(None, (server.context_length for server in servers)), default=None),
            has_chat_template=has_template,
            chat_features=servers[0].chat_features(has_reasoning_parser) if has_template else (),
            fingerprint=None,
            neutral_options=_neutral_options(),
            request_keys=servers[0].request_keys,
        )

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> Sequence[int]:
        tokenizer = self._any_server().tokenizer
        return () if tokenizer is None else tokenizer.encode(prompt, options)

    def check_spec(self, spec: Spec) -> None:
        if self.setup.serve_arguments is not None:
            speculation.speculative_config(spec)

    def check_request(self, request: Request) -> None:
        check_options(request)

    def start(self, spec: Spec | None) -> EngineInfo:
        self._speculates = spec is not None
        if self.setup.serve_arguments is None:
            self._server = self._connect(
                (self.setup.plain_url if spec is None else self.setup.spec_url) or ""
            )
        elif spec is not None or self._launched is None:
            self._launch(None if spec is None else speculation.speculative_config(spec))
        server = self._any_server()
        if spec is not None and server.shows_no_speculation():
            raise RefusedError(
                f"The server at {server.url} does not speculate: vLLM's /metrics has no draft counters. "
                "Launch it with --speculative-config."
            )
        logged = self._launched.dtype if self._launched else None
        return EngineInfo(
            dtype=logged or self.setup.dtype or "",
            device="cpu" if self._launched and self._launched.on_cpu else "",
            room_for_another=self._launched is None,
            settings={"served_model": server.weights}
            | ({"server": "vllm"} if server.owner == "vllm" else {}),
            batch_size=concurrency_of(self.setup.options),
        )

    def generate(self, requests: Sequence[Request]) -> Sequence[Generation | Failure]:
        server = self._any_server()
        # Asked now, so that the probe does not run among the wave.
        _ = server.extensions
        concurrency = concurrency_of(self.setup.options)
        outputs = together(partial(answer, server.complete, self.setup), requests, concurrency)
        broken = [output for output in outputs if is_crash_or_hang(output)]
        if broken and self._launched:
            # A server of our own that is stuck or dead is replaced, and its log says why.
            explained = self._launched.explain(broken[0])
            if broken[0].kind == "hang" or not self._launched.is_healthy():
                raise EngineError(explained)
            outputs = [replace(out, log=explained.log) if is_crash_or_hang(out) else out for out in outputs]
        if not self._speculates:
            outputs = list(map(server.streamed_singly, requests, outputs))
        return together(server.with_pieces, outputs, concurrency)

    def score(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        with _as_refusal():
            return self._any_server().score(_whole_prompt(request), token_ids)

    def distributions(self, request: Request, token_ids: Sequence[int]) -> Sequence[Distribution] | None:
        with _as_refusal():
            return self._any_server().distributions(_whole_prompt(request), token_ids)

    def follow(self, request: Request, token_ids: Sequence[int]) -> Sequence[TokenScore] | None:
        server = self._any_server()
        if server.tokenizer is None or not server.extensions or has_raw_logits(request, _neutral_options()):
            return None
        with _as_refusal():
            scores = follow_by_bias(
                lambda each: server.complete(each, False).token_ids or (), request, token_ids
            )
            if not scores:
                return None
            pieces = server.tokenizer.pieces((), [score.top[0].token_id for score in scores])
        return [
            replace(score, top=(replace(score.top[0], piece=piece),))
            for score, piece in zip(scores, pieces, strict=True)
        ]

    def counters(self) -> Counters | None:
        server = self._any_server()
        self._totals = self._totals or OwnTotals(server)
        return server.counters() if self._launched else self._totals.read()

    def stop(self) -> None:
        if self._launched:
            self._launched.stop()
        self._launched = self._server = None

    def _any_server(self) -> "OpenAIServer":
        """Before a start, the plain server if there is one."""
        if self._server is None and self.setup.serve_arguments is None:
            self._server = self._connect(self.setup.plain_url or self.setup.spec_url or "")
        elif self._server is None:
            self._launch(None)
        assert self._server is not None
        return self._server

    def _connect(self, url: str) -> "OpenAIServer":
        from ..http.transport import Transport, api_key
        from .server import OpenAIServer
        from .trtllm import OWNER, TrtllmServer

        setup = self.setup
        transport = Transport(url, api_key(setup.env), setup.timeout)
        server = OpenAIServer(transport, setup.model or None)
        if server.owner == OWNER:
            return TrtllmServer(transport, server.name, setup.options, speculative=url == setup.spec_url)
        for key in setup.options.keys() & set(_TRTLLM_OPTIONS):
            raise UsageError(
                f"--engine {key} is for trtllm-serve, and {server.url} is not one. Leave it out."
            )
        return server

    def _launch(self, speculative_config: Mapping[str, Any] | None) -> None:
        from ..http.transport import Transport
        from .launcher import LaunchedVllm
        from .server import OpenAIServer

        self.stop()
        self._launched = LaunchedVllm(self.setup, speculative_config)
        self._server = OpenAIServer(
            Transport(self._launched.url, self._launched.key, self.setup.timeout), None
        )
        if speculative_config is None and self._server.counters() is not None:
            raise UsageError(
                f"vLLM speculates with {self.setup.model} even without --speculative-config, so it has "
                "no plain twin. Serve its target, and name it as the drafter in --speculative-config."
            )

"""SGLang servers that already run, through their native API."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import EngineError, RefusedError, UsageError
from ..http.answers import AnsweredError, concurrency_of, require_twins
from ..http.standalone import Reply, together
from ..http.tokens import RemoteTokenizer
from ..http.transport import Transport, api_key
from ..values import Message, ModelInfo, Request, Setup, Spec, Vocabulary
from . import bodies
from .api import field
from .failures import declines_request
from .settings import ALGORITHM

# Servers that differ in one of these compute different models.
_TWINS_SHARE = ("model_path", "dtype", "quantization", "kv_cache_dtype")


class _SGLangTokenizer(RemoteTokenizer):
    def _tokenize(self, body: Mapping[str, Any]) -> list[int]:
        return list(field(self._transport.json("/v1/tokenize", {"model": self._model, **body}), "tokens"))

    def _detokenize(self, token_ids: list[int]) -> str:
        body = {"model": self._model, "tokens": token_ids, "skip_special_tokens": False}
        return str(field(self._transport.json("/v1/detokenize", body), "text"))


class _SGLangServer:
    def __init__(self, url: str, setup: Setup) -> None:
        self.transport = Transport(url, api_key(setup.env), setup.timeout)
        self.url, asking = self.transport.root, "/server_info"
        try:
            self.resolved = self.transport.json(asking)
            asking = "/v1/tokenize or /v1/detokenize"
            self.tokenizer = _SGLangTokenizer(self.transport, field(self.resolved, "served_model_name"))
        except EngineError as error:
            raise UsageError(
                f"{self.url} does not answer {asking} as SGLang does: {error}. "
                "Check the URL, that the server is up, and that it is SGLang 0.5.9 or later."
            ) from error

    def setting(self, name: str) -> Any:
        value = field(self.resolved, name)
        # Folders are local, so only their names can be compared.
        return value.rstrip("/").rpartition("/")[2] if name == "model_path" else value


class RemoteEngine:
    def __init__(self, setup: Setup) -> None:
        for key in setup.options.keys() - {"concurrency"}:
            raise UsageError(
                f"--engine {key}: a running server's options cannot be changed, "
                "and the client has only `concurrency`."
            )
        self._concurrency = concurrency_of(setup.options)
        self._plain = _SGLangServer(setup.plain_url, setup) if setup.plain_url else None
        self._speculative = _SGLangServer(setup.spec_url or "", setup)
        self._server = self._plain or self._speculative

    def describe(self) -> ModelInfo:
        if self._plain:
            _check_twins(self._plain, self._speculative)
        servers = (self._server, self._speculative)
        return ModelInfo(
            engine_version=self._speculative.setting("version"),
            vocabulary=Vocabulary(),
            # Up to 0.5 the limit itself is too long.
            context_length=min(server.setting("max_req_input_len") for server in servers) - 1,
            has_chat_template=self._server.tokenizer.has_chat_template(),
            fingerprint=None,
            neutral_options=bodies.NEUTRAL_OPTIONS,
            request_keys=bodies.REQUEST_KEYS,
        )

    def encode(self, prompt: str | Sequence[Message]) -> Sequence[int]:
        return self._server.tokenizer.encode(prompt, {})

    def pieces(self, before: Sequence[int], token_ids: Sequence[int]) -> tuple[str, ...]:
        return self._server.tokenizer.pieces(before, token_ids)

    def request_options(self) -> Collection[str]:
        return bodies.KNOWN_OPTIONS

    def check_spec(self, spec: Spec) -> None:
        return

    def start(self, spec: Spec | None) -> Mapping[str, Any]:
        if spec is not None:
            self._server = self._speculative
            if not self._server.setting(ALGORITHM):
                raise RefusedError(
                    f"The server at {self._server.url} does not speculate. "
                    "Launch it with --speculative-algorithm."
                )
        return dict(self._server.resolved)

    def together(self, work: Callable[[Request], Reply], requests: Sequence[Request]) -> list[Reply]:
        return together(work, requests, self._concurrency)

    def ask(self, body: Mapping[str, Any]) -> list[Any]:
        return ask_server(self._server.transport, body)

    def stop(self) -> None:
        return


def ask_server(transport: Transport, body: Mapping[str, Any]) -> list[Any]:
    try:
        return (
            transport.events("/generate", body) if body.get("stream") else [transport.json("/generate", body)]
        )
    except AnsweredError as error:
        # A stream has begun with status 200 by the time that its request is checked.
        if error.status < 500 and declines_request(str(error)):
            raise EngineError(replace(error.failure, kind="refused")) from error
        raise


def _check_twins(plain: _SGLangServer, speculative: _SGLangServer) -> None:
    if algorithm := plain.setting(ALGORITHM):
        raise UsageError(
            f"The plain server at {plain.url} speculates, with {algorithm}. "
            "Are --plain-url and --spec-url swapped? With only one server, give --spec-url alone."
        )
    require_twins(plain.setting, speculative.setting, _TWINS_SHARE)

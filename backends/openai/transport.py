"""HTTP to one server: its key, its errors, and the retries that are safe."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import httpx

from ..errors import EngineError, UsageError
from ..redaction import Redactor
from ..repro_http import GATEWAY_ERRORS, KEY_VARIABLE
from ..values import Failure, FailureKind
from ..vllm.failures import declines

# The shell's other keys are for other services, so they count only if --env names them.
_NAMED_KEYS = (KEY_VARIABLE, "VLLM_API_KEY", "OPENAI_API_KEY")
CONNECT_SECONDS = 10.0
# The pauses before each retry. A request is sent again only if the server has turned it away, or a gateway
# has answered for it: a second try after the server's own error or a cut reply would hide the fault.
RETRY_PAUSES = (0.5, 1.0, 2.0, 4.0)
LONGEST_PAUSE = 30.0
_TURNED_AWAY = (429, 503)
_MESSAGE_LENGTH = 400


class RejectedError(EngineError):
    """The server answered that the request is wrong."""


def api_key(env: Mapping[str, str]) -> str | None:
    found = [*(env.get(name, "") for name in _NAMED_KEYS), os.environ.get(KEY_VARIABLE, "")]
    key = next(filter(None, map(str.strip, found)), None)
    if key is not None and not (key.isascii() and key.isprintable()):
        raise UsageError(f"The API key has a character that HTTP cannot carry. Check {KEY_VARIABLE}.")
    return key


class Transport:
    def __init__(self, url: str, key: str | None, timeout: float) -> None:
        """`url` may end in /v1 or in an endpoint."""
        self.root = url.rstrip("/").removesuffix("/completions").removesuffix("/chat").removesuffix("/v1")
        self._key = key
        self._redactor = Redactor()
        self._redactor.add(key or "")
        self._timeout = timeout
        self._thread = threading.local()
        #: An item for each completion asked for. Threads can add to a list, but not to a number.
        self.completions: list[None] = []
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=min(CONNECT_SECONDS, timeout)),
            # A server may close an idle connection as we reuse it, which would look like a crash.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            # A proxy cannot reach this machine's loopback.
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )

    def take_retried(self) -> bool:
        """Whether a gateway has failed one of this thread's requests since the last call."""
        return bool(vars(self._thread).pop("retried", False))

    def get(self, path: str) -> str:
        with self._open("GET", path, None) as response:
            return self._read(response)

    def json(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        with self._open("GET" if body is None else "POST", path, body) as response:
            return self._parse(self._read(response))

    def events(self, path: str, body: Mapping[str, Any]) -> list[Any]:
        """The chunks of a stream of server-sent events."""
        with self._open("POST", path, body) as response:
            payloads = self._read_events(response)
        chunks = [self._parse(payload) for payload in payloads if payload != "[DONE]"]
        ended = any(choice.get("finish_reason") for chunk in chunks for choice in chunk.get("choices") or ())
        if not ended and "[DONE]" not in payloads:
            raise self._failure("crash", "the reply was cut off midway: the stream has no last chunk")
        return chunks

    def _read_events(self, response: httpx.Response) -> list[str]:
        # Not splitlines, which also breaks at characters that JSON leaves as they are, such as U+2028.
        lines = self._read(response).split("\n")
        return [line.removeprefix("data:").strip() for line in lines if line.startswith("data:")]

    def _read(self, response: httpx.Response) -> str:
        """A limit on the whole reply, since one that trickles for ever never times out by itself."""
        deadline = time.monotonic() + self._timeout
        parts = []
        for part in response.iter_bytes():
            parts.append(part)
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("the reply does not end")
        return b"".join(parts).decode(errors="replace")

    def _parse(self, text: str) -> Any:
        try:
            document = json.loads(text)
        except ValueError:
            raise self._failure("crash", "the reply was cut off midway, or is not JSON", text) from None
        if not isinstance(document, dict):
            raise self._failure("crash", "the reply is not a JSON object", text)
        if document.get("error") or document.get("object") == "error":
            raise self._failure("crash", f"the server reported an error in its reply: {self._reason(text)}")
        return document

    @contextlib.contextmanager
    def _open(self, method: str, path: str, body: Mapping[str, Any] | None) -> Iterator[httpx.Response]:
        try:
            with contextlib.closing(self._send(method, path, body)) as response:
                if response.status_code != 200:
                    raise self._status_error(response.status_code, self._reason(self._read(response)))
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise self._failure("crash", f"nothing answers at {self.root} ({error})") from None
        except httpx.TimeoutException:
            raise self._failure(
                "hang", f"no answer in {self._timeout:g} s (--timeout sets the limit)"
            ) from None
        except httpx.HTTPError as error:
            raise self._failure("crash", f"the reply was cut off midway ({error})") from None

    def _send(self, method: str, path: str, body: Mapping[str, Any] | None) -> httpx.Response:
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json"}
        request = self._client.build_request(method, self.root + path, content=content, headers=headers)
        if request.url.path.endswith("completions"):
            self.completions.append(None)
        for pause in RETRY_PAUSES:
            with contextlib.suppress(httpx.ConnectError):
                response = self._client.send(request, stream=True)
                if response.status_code not in (*_TURNED_AWAY, *GATEWAY_ERRORS):
                    return response
                if response.status_code in GATEWAY_ERRORS:
                    self._thread.retried = True
                response.close()
                with contextlib.suppress(KeyError, ValueError):
                    pause = max(pause, min(LONGEST_PAUSE, int(response.headers["Retry-After"])))
            time.sleep(pause)
        return self._client.send(request, stream=True)

    def _status_error(self, status: int, reason: str) -> Exception:
        said = f"HTTP {status} ({reason})" if reason else f"HTTP {status}"
        if status in (401, 403):
            sent = "rejects the API key" if self._key else "needs an API key"
            return UsageError(f"{self.root} {sent}: {said}. Put the right one in {KEY_VARIABLE}.")
        if status == 429:
            return UsageError(
                f"{self.root} limits our rate: {said}, after {len(RETRY_PAUSES)} retries. "
                "Try later, or send less at once with --engine concurrency=1."
            )
        if status == 408:
            return self._failure("hang", f"the server timed out: {said}")
        if status in (400, 422) and declines(reason):
            return RejectedError(Failure(kind="refused", message=f"the server declines the request: {said}"))
        if status < 500:
            # vLLM answers 400 to any ValueError, its own faults included.
            return RejectedError(Failure(kind="crash", message=f"the server rejects the request: {said}"))
        return self._failure("crash", f"the server failed: {said}")

    def _reason(self, text: str) -> str:
        with contextlib.suppress(ValueError, AttributeError):
            document = json.loads(text)
            error = document.get("error") or document
            text = str(
                error if isinstance(error, str) else error.get("message") or error.get("detail") or text
            )
        return " ".join(self._without_key(text).split())[:_MESSAGE_LENGTH]

    def _failure(self, kind: FailureKind, message: str, reply: str = "") -> EngineError:
        log = self._without_key(reply)[-_MESSAGE_LENGTH:]
        return EngineError(Failure(kind=kind, message=self._without_key(message), log=log))

    def _without_key(self, text: str) -> str:
        """Servers quote keys back in their errors. This comes before a text is cut, perhaps within one."""
        return self._redactor.known(text)

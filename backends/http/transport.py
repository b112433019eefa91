"""HTTP to one server: its key, its errors, and the retries that are safe."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import httpx

from ..errors import EngineError, UsageError
from ..redaction import Redactor
from ..values import Failure, FailureKind
from ..vllm.failures import declines
from .answers import THREAD, AnsweredError, RejectedError, UnavailableError
from .standalone import GATEWAY_ERRORS, KEY_VARIABLE, RETRIED, events_in, is_local, root_of

# The shell's other keys are for other services, so they count only if --env names them.
_NAMED_KEYS = (KEY_VARIABLE, "VLLM_API_KEY", "OPENAI_API_KEY")
CONNECT_SECONDS = 10.0
RETRY_PAUSES = (0.5, 1.0, 2.0, 4.0)
# Behind a gateway that fails a third of all requests, one in a hundred fails five times in a row.
_ROUNDS_BEHIND_FLAKY_GATEWAY = 4
LONGEST_PAUSE = 30.0
_MESSAGE_LENGTH = 400


def api_key(env: Mapping[str, str]) -> str | None:
    found = [*(env.get(name, "") for name in _NAMED_KEYS), os.environ.get(KEY_VARIABLE, "")]
    key = next(filter(None, map(str.strip, found)), None)
    if key is not None and not (key.isascii() and key.isprintable()):
        raise UsageError(f"The API key has a character that HTTP cannot carry. Check {KEY_VARIABLE}.")
    return key


class Transport:
    def __init__(self, url: str, key: str | None, timeout: float, retried: Collection[int] = RETRIED) -> None:
        """`url` may end in /v1 or in an endpoint. With no `retried` statuses, nothing is sent twice."""
        self.root = root_of(url)
        self._retried = retried
        self._gateway_is_flaky = False
        self._key = key
        self._redactor = Redactor()
        self._redactor.add(key or "")
        self._timeout = timeout
        #: An item for each choice served. Threads can add to a list, but not to a number.
        self.completions: list[None] = []
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=min(CONNECT_SECONDS, timeout)),
            # A server may close an idle connection as we reuse it, which would look like a crash.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=not is_local(url),
        )

    def text(self, path: str, body: Mapping[str, Any] | None = None) -> str:
        with self._open(path, body) as response:
            return self._read(response)

    def json(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        return self._parse(self.text(path, body))

    def events(self, path: str, body: Mapping[str, Any], *, ends: bool = True) -> list[Any]:
        """The chunks of a stream of server-sent events. `ends` is for one that must have a last chunk."""
        payloads = events_in(self.text(path, body))
        chunks = [self._parse(payload) for payload in payloads if payload != "[DONE]"]
        choices = [choice for chunk in chunks for choice in chunk.get("choices") or ()]
        # `stop` is llama-server's own mark.
        ended = any(c.get("finish_reason") for c in choices) or (chunks and chunks[-1].get("stop") is True)
        if ends and not ended and "[DONE]" not in payloads:
            raise EngineError(
                self._failure("crash", "the reply was cut off midway: the stream has no last chunk")
            )
        return chunks

    def events_until(
        self, path: str, body: Mapping[str, Any], enough: Callable[[list[Any]], bool]
    ) -> list[Any]:
        """Hangs up once it has enough, as a client does whose user has left."""
        chunks: list[Any] = []
        deadline, unread = time.monotonic() + self._timeout, b""
        with self._open(path, body) as response:
            for part in response.iter_bytes():
                lines, _, unread = (unread + part).rpartition(b"\n")
                payloads = events_in(lines.decode(errors="replace"))
                chunks += [self._parse(payload) for payload in payloads if payload != "[DONE]"]
                if enough(chunks):
                    break
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("the reply does not end")
        return chunks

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
            raise EngineError(
                self._failure("crash", "the reply was cut off midway, or is not JSON", text)
            ) from None
        if not isinstance(document, dict):
            raise EngineError(self._failure("crash", "the reply is not a JSON object", text))
        if document.get("error") or document.get("object") == "error":
            # A stream has begun with 200 by the time that vLLM looks at the request.
            error = document["error"] if isinstance(document.get("error"), dict) else document
            if error.get("code") in (400, 422) and declines(reason := self._reason(text)):
                raise self._status_error(error["code"], reason)
            message = f"the server reported an error in its reply: {self._reason(text)}"
            raise AnsweredError(self._failure("crash", message), 200)
        return document

    @contextlib.contextmanager
    def _open(self, path: str, body: Mapping[str, Any] | None) -> Iterator[httpx.Response]:
        try:
            with contextlib.closing(self._send(path, body)) as response:
                if response.status_code != 200:
                    raise self._status_error(response.status_code, self._reason(self._read(response)))
                if path.endswith("completions"):
                    self.completions.extend([None] * int((body or {}).get("n", 1)))
                yield response
            return
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            failure = self._failure("crash", f"nothing answers at {self.root} ({error})")
        except httpx.TimeoutException:
            failure = self._failure("hang", f"no answer in {self._timeout:g} s (--timeout sets the limit)")
        except httpx.HTTPError as error:
            failure = self._failure("crash", f"the reply was cut off midway ({error})")
        raise EngineError(failure)

    def _send(self, path: str, body: Mapping[str, Any] | None) -> httpx.Response:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        headers = {"Content-Type": "application/json"}
        request = self._client.build_request(method, self.root + path, content=content, headers=headers)
        by_gateway = False
        for tries, pause in enumerate(RETRY_PAUSES * _ROUNDS_BEHIND_FLAKY_GATEWAY if self._retried else ()):
            if tries >= len(RETRY_PAUSES) and not (by_gateway and self._gateway_is_flaky):
                break
            with contextlib.suppress(httpx.ConnectError):
                response = self._client.send(request, stream=True)
                if response.status_code not in self._retried:
                    self._gateway_is_flaky |= by_gateway
                    return response
                if by_gateway := response.status_code in GATEWAY_ERRORS:
                    THREAD.retried = True
                response.close()
                with contextlib.suppress(KeyError, ValueError):
                    pause = max(pause, min(LONGEST_PAUSE, int(response.headers["Retry-After"])))
            time.sleep(pause)
        else:
            # The server is gone, and the requests still to come need not all wait so long.
            self._gateway_is_flaky = False
        return self._client.send(request, stream=True)

    def _status_error(self, status: int, reason: str) -> Exception:
        said = f"HTTP {status} ({reason})" if reason else f"HTTP {status}"
        if status in (401, 403):
            sent = "rejects the API key" if self._key else "needs an API key"
            return UnavailableError(f"{self.root} {sent}: {said}. Put the right one in {KEY_VARIABLE}.")
        if status == 429:
            return UnavailableError(
                f"{self.root} limits our rate: {said}, after {len(RETRY_PAUSES)} retries. "
                "Try later, or send less at once with --engine concurrency=1."
            )
        if status == 408:
            return AnsweredError(self._failure("hang", f"the server timed out: {said}"), status)
        if status in (400, 422) and declines(reason):
            return RejectedError(self._failure("refused", f"the server declines the request: {said}"), status)
        if status < 500:
            # vLLM answers 400 to any ValueError, its own faults included.
            return RejectedError(self._failure("crash", f"the server rejects the request: {said}"), status)
        return AnsweredError(self._failure("crash", f"the server failed: {said}"), status)

    def _reason(self, text: str) -> str:
        with contextlib.suppress(ValueError, AttributeError):
            document = json.loads(text)
            error = document.get("error") or document
            text = str(
                error if isinstance(error, str) else error.get("message") or error.get("detail") or text
            )
        # Servers quote keys back in their errors, and a cut could fall within one.
        return " ".join(self._redactor.known(text).split())[:_MESSAGE_LENGTH]

    def _failure(self, kind: FailureKind, message: str, reply: str = "") -> Failure:
        log = self._redactor.known(reply)[-_MESSAGE_LENGTH:]
        return Failure(kind=kind, message=self._redactor.known(message), log=log)

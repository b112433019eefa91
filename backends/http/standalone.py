"""Servers with the standard library alone: the client of a repro.py, and what the adapters do likewise."""

import contextlib
import json
import os
import re
import secrets
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlsplit

from ..standalone import Json, give_up

Reply = TypeVar("Reply")
HOST = "127.0.0.1"
KEY_VARIABLE = "SPECPARITY_API_KEY"
# What a proxy answers when it has lost the server, or its patience. Those from 520 are Cloudflare's.
GATEWAY_ERRORS = (502, 504, 520, 521, 522, 523, 524)
# A request is sent again only if the server has turned it away, or a gateway has answered for it. A second
# try after the server's own error or a cut reply would hide the fault.
RETRIED = (429, 503, *GATEWAY_ERRORS)


def root_of(url: str) -> str:
    return re.sub(r"(/v1)?(/chat)?(/completions)?/*$", "", url)


def is_local(url: str) -> bool:
    """A proxy cannot reach this machine's loopback."""
    return urlsplit(url).hostname in (HOST, "localhost", "::1")


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def events_in(text: str) -> list[str]:
    # Not splitlines, which also breaks at characters that JSON leaves as they are, such as U+2028.
    return [line.removeprefix("data:").strip() for line in text.split("\n") if line.startswith("data:")]


def together(work: Callable[[Any], Reply], requests: Iterable[Any], concurrency: int) -> list[Reply]:
    with ThreadPoolExecutor(concurrency) as pool:
        return list(pool.map(work, requests))


def both_ways(
    complete: Callable[[bool], Reply], said: Callable[[Reply], tuple[Any, Any]]
) -> tuple[Reply, Reply | None]:
    """A greedy request's whole reply and its stream, or only one if they may have diverged by chance."""
    streamed, whole = complete(True), complete(False)
    (ids, text), (streamed_ids, streamed_text) = said(whole), said(streamed)
    if text != streamed_text and (ids is None or ids != streamed_ids):
        # Another batch or a warm cache can flip a near-tie, but not in step with the `stream` flag.
        # A reply that does not come again may be a rare fault, so that is the one to be judged.
        # A tie survives this many repeats once in 8,000 times, and a run may stream dozens of cases.
        for first in (whole, streamed, streamed, whole) * 3:
            if said(complete(first is streamed))[1] != said(first)[1]:
                return first, None
    return whole, streamed


def answered(complete: Callable[[bool], Json], stream: bool, temperature: float) -> Json:
    if not stream or temperature:
        return complete(stream)
    reply, streamed = both_ways(complete, lambda reply: (reply["ids"], reply["text"]))
    return reply | {"streamed": streamed} if streamed else reply


class Connection:
    def __init__(self, url: str, key: str, retried: tuple[int, ...] = ()) -> None:
        self.url, self.key, self.retried = url, key, retried

    def send(self, path: str, body: Json | None = None, retries: int = 8) -> str:
        message = urllib.request.Request(self.url + path, json.dumps(body).encode() if body else None)
        message.add_header("Content-Type", "application/json")
        if self.key:
            message.add_unredirected_header("Authorization", f"Bearer {self.key}")
        proxies = urllib.request.ProxyHandler({} if is_local(self.url) else None)
        try:
            with urllib.request.build_opener(proxies).open(message) as reply:
                return str(reply.read().decode(errors="replace"))
        except HTTPError as rejection:
            if retries and rejection.code in self.retried:
                time.sleep(3 / retries)
                return self.send(path, body, retries - 1)
            if rejection.code in (401, 403, 429):
                give_up(
                    f"HTTP {rejection.code}: the server limits our rate, or needs a key in {KEY_VARIABLE}."
                )
            raise ValueError(f"HTTP {rejection.code}: {rejection.read().decode(errors='replace')}") from None

    def chunks(self, path: str, body: Json | None = None) -> list[Any]:
        """A whole reply is a stream of one chunk."""
        text = self.send(path, body)
        chunks = [json.loads(event) for event in events_in(text) or [text] if event != "[DONE]"]
        if any(isinstance(chunk, dict) and chunk.get("error") for chunk in chunks):
            raise ValueError(f"The reply has an error: {text[-400:]}")
        return chunks

    def completion(self, body: Json) -> Json:
        """By OpenAI's API."""
        chunks = self.chunks("/v1/chat/completions" if "messages" in body else "/v1/completions", body)
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        parts = [choice.get("message") or choice.get("delta") or choice for choice in choices]
        parts += [call.get("function") or {} for part in parts for call in part.get("tool_calls") or []]
        keys = ("reasoning", "reasoning_content", "content", "text", "name", "arguments")
        finish = next((choice["finish_reason"] for choice in choices if choice.get("finish_reason")), None)
        if body.get("stream") and not finish:
            raise ValueError("The stream was cut off.")
        return {
            "ids": [token for choice in choices for token in choice.get("token_ids") or []] or None,
            "text": "".join(part.get(key) or "" for key in keys for part in parts),
            "finish": finish,
            "usage": (chunks[-1].get("usage") or {}).get("completion_tokens"),
        }


def connect(url: str, path: str, retried: tuple[int, ...] = RETRIED) -> Connection:
    """To a server that already runs, and that answers at `path`."""
    server = Connection(url, os.environ.get(KEY_VARIABLE, "").strip(), retried)
    try:
        server.send(path)
    except Exception as error:
        give_up(f"The server does not answer: {error!a}.")
    return server


def launch(command: list[str], env: Mapping[str, str], key_variable: str, folder: str | None) -> Connection:
    """On loopback, and with a key that keeps the machine's other users out."""
    port, key = free_port(), secrets.token_urlsafe()
    address = ["--host", HOST, "--port", str(port)]
    process = subprocess.Popen([*command, *address], env={**env, key_variable: key}, cwd=folder)
    server = Connection(f"http://{HOST}:{port}", key)
    while process.poll() is None:
        with contextlib.suppress(OSError, ValueError):
            server.send("/health")
            return server
        time.sleep(0.1)
    raise ChildProcessError(process.returncode, "The server exited before it was up.")

"""One OpenAI-compatible server: what it serves, what it can do, and its answers."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from ..errors import EngineError, UsageError, did_you_mean, summarise
from ..http.answers import MALFORMED, RejectedError
from ..http.tokens import RemoteTokenizer
from ..http.transport import Transport
from ..logprobs import read_distributions, read_scores, scorable
from ..standalone import Logprobs
from ..values import (
    TOP_CHOICES,
    ChatFeature,
    Counters,
    Distribution,
    Failure,
    Generation,
    Request,
    TokenScore,
    Vocabulary,
)
from ..vllm.counters import total_counters
from .bodies import EXTENSIONS, make_body
from .choices import read_choices
from .standalone import prompt_rows

# vLLM lists no more unless it is started with another --max-logprobs.
_MOST_LOGPROBS = 20
_TOOL = {"type": "function", "function": {"name": "a", "parameters": {"type": "object", "properties": {}}}}
# vLLM rejects the first without a tool parser.
_PROBES: dict[ChatFeature, dict[str, Any]] = {
    "tools": {"tools": [_TOOL], "tool_choice": "auto"},
    "structured": {"response_format": {"type": "json_object"}},
    "reasoning": {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}},
}
# Enough to get past a marker that opens the reasoning.
_PROBE_TOKENS = 8
_TRIES_ALONE = 3


class OpenAIServer:
    metrics_path = "/metrics"

    def __init__(self, transport: Transport, wanted: str | None) -> None:
        """`wanted` names the model, where a server has several."""
        self._transport = transport
        self.url = transport.root
        self._card = self._find_model(wanted)
        self.name: str = self._card["id"]
        #: The folder or hub name behind `name`, where the server says.
        self.weights: str = self._card.get("root") or self.name
        self.owner: str | None = self._card.get("owned_by")
        self.context_length: int | None = self._card.get("max_model_len")

    def _find_model(self, wanted: str | None) -> dict[str, Any]:
        try:
            cards = {card["id"]: card for card in self._transport.json("/v1/models")["data"]}
            name = wanted or next(iter(cards))
        except (EngineError, StopIteration, *MALFORMED) as error:
            reason = error if isinstance(error, EngineError) else "it lists no models"
            raise UsageError(
                f"No OpenAI-compatible server at {self.url}: {reason}. Check the URL, and that it is up."
            ) from error
        by_weights = [card for card in cards.values() if card.get("root") == name]
        if name not in cards and not by_weights:
            raise UsageError(
                f"{self.url} does not serve {name!r}, but {', '.join(cards)}.{did_you_mean(name, cards)} "
                "Without --model, each server's first model is used."
            )
        return dict(cards.get(name) or by_weights[0])

    def version(self) -> str:
        with contextlib.suppress(EngineError, UsageError, *MALFORMED):
            return str(self._transport.json("/version")["version"])
        return ""

    def vocabulary(self) -> Vocabulary:
        return Vocabulary()

    @cached_property
    def tokenizer(self) -> RemoteTokenizer | None:
        # A gateway may guard the paths outside /v1, which is no reason to give up.
        with contextlib.suppress(EngineError, UsageError, *MALFORMED):
            return RemoteTokenizer(self._transport, self.name)
        return None

    @property
    def request_keys(self) -> tuple[str, ...]:
        """A server that can tokenise has vLLM's other extensions too."""
        return ("n", "logprobs", "min_p", "abort_after") if self.tokenizer else ("n", "logprobs")

    @cached_property
    def extensions(self) -> dict[str, Any]:
        """The fields beyond OpenAI's API that the server takes, found with a request for one token."""
        for prompt in ("a", ({"role": "user", "content": "a"},)):
            probe = Request(prompt_ids=(), prompt=prompt, max_tokens=1)
            try:
                self._transport.json(*make_body(probe, self.name, EXTENSIONS, stream=False))
            except RejectedError:
                continue
            except EngineError:
                # What breaks on this will break on the cases too, where it gets its verdict.
                pass
            return dict(EXTENSIONS)
        return {}

    def chat_features(self, has_reasoning_parser: bool) -> tuple[ChatFeature, ...]:
        """Found with a short request for each. Whether the model takes images shows when it is sent one."""
        found: list[ChatFeature] = ["media", "reasoning"] if has_reasoning_parser else ["media"]
        for feature, options in _PROBES.items():
            tokens = _PROBE_TOKENS if feature == "reasoning" else 1
            probe = Request(
                prompt_ids=(), prompt=({"role": "user", "content": "a"},), max_tokens=tokens, options=options
            )
            with contextlib.suppress(EngineError, UsageError, *MALFORMED):
                reply = self._transport.json(*make_body(probe, self.name, {}, stream=False))
                # vLLM counts reasoning tokens only if it has a reasoning parser.
                counts = (reply.get("usage") or {}).get("completion_tokens_details")
                if feature != "reasoning" or counts or read_choices([reply], probe).parsed:
                    found.append(feature)
        return tuple(dict.fromkeys(found))

    def streamed_singly(self, request: Request, output: Generation | Failure) -> Generation | Failure:
        """A plain stream is the control only if it brings one token at a time. A busy server joins them."""
        for _ in range(_TRIES_ALONE):
            if isinstance(output, Failure) or not (stream := output.streamed) or stream.text == output.text:
                break
            if not (stream.parsed or output.parsed) or (stream.parsed and stream.parsed.longest_chunk <= 1):
                break
            with contextlib.suppress(EngineError, UsageError):
                if (again := self.complete(request, True)).token_ids == output.token_ids:
                    output = replace(output, streamed=again)
        return output

    def complete(self, request: Request, stream: bool) -> Generation:
        path, body = self._body(request, stream=stream or bool(request.aborted_of))
        try:
            if request.aborted_of:
                chunks = self._transport.events_until(path, body, partial(_has_tokens, request.max_tokens))
            else:
                chunks = self._transport.events(path, body) if stream else [self._transport.json(path, body)]
        except MALFORMED as error:
            raise _malformed(error) from error
        try:
            output = self._read(chunks, request)
        except (UsageError, *MALFORMED) as error:
            raise _malformed(error) from error
        if request.aborted_of and output.finish_reason is None:
            return replace(output, events=("aborted",))
        return replace(output, events=("streamed",)) if stream else output

    def _body(self, request: Request, *, stream: bool) -> tuple[str, dict[str, Any]]:
        path, body = make_body(request, self.name, self.extensions, stream=stream)
        if stream and self.owner == "sglang" and "messages" in body:
            # It has no ids for a streamed chat, and rejects a request for them.
            body.pop("return_token_ids", None)
        return path, body

    def _read(self, chunks: list[Any], request: Request) -> Generation:
        return read_choices(chunks, request)

    def with_pieces(self, output: Generation | Failure) -> Generation | Failure:
        if isinstance(output, Generation) and output.token_ids is not None and self.tokenizer is not None:
            # The output stands even if the server dies right after giving it.
            with contextlib.suppress(EngineError, UsageError, *MALFORMED):
                others = [
                    other for other in map(self.with_pieces, output.others) if isinstance(other, Generation)
                ]
                return replace(
                    output, pieces=self.tokenizer.pieces((), output.token_ids), others=tuple(others)
                )
        return output

    def score(self, prompt_ids: Sequence[int], token_ids: Sequence[int]) -> list[TokenScore] | None:
        rows = self._teacher_forced(prompt_ids, token_ids, TOP_CHOICES)
        if rows is None or self.tokenizer is None:
            return None
        return read_scores(rows, prompt_ids, token_ids, self.tokenizer.pieces)

    def distributions(self, prompt_ids: Sequence[int], token_ids: Sequence[int]) -> list[Distribution] | None:
        count = _MOST_LOGPROBS
        try:
            rows = self._teacher_forced(prompt_ids, token_ids, count)
        except RejectedError:
            # The server may have been started with a lower --max-logprobs.
            count = TOP_CHOICES
            rows = self._teacher_forced(prompt_ids, token_ids, count)
        return None if rows is None else read_distributions(rows, token_ids, count)

    def _teacher_forced(
        self, prompt_ids: Sequence[int], token_ids: Sequence[int], count: int
    ) -> list[Logprobs] | None:
        if self.tokenizer is None or not prompt_ids:
            return None
        token_ids = scorable(prompt_ids, token_ids, self.context_length and self.context_length - 1, None)
        body = {"model": self.name, "prompt": [*prompt_ids, *token_ids], "max_tokens": 1, "temperature": 0}
        reply = self._transport.json("/v1/completions", body | {"prompt_logprobs": count})
        try:
            rows = prompt_rows(reply, len(prompt_ids))
        except MALFORMED:
            return None
        for row in reply["choices"][0]["prompt_logprobs"][len(prompt_ids) :]:
            self.tokenizer.learn({int(id_): entry.get("decoded_token") for id_, entry in row.items()})
        return rows

    def counters(self) -> Counters | None:
        return total_counters(self._metrics())

    def others_requests(self) -> float | None:
        """Grows when the server finishes a request that is not ours. None if it does not count them."""
        finished = [value for name, _, value in self._metrics() if name.endswith("request_success_total")]
        return sum(finished) - len(self._transport.completions) if finished else None

    def shows_speculation(self) -> bool:
        return self.counters() is not None

    def shows_no_speculation(self) -> bool:
        """vLLM has draft counters if and only if it speculates. Of other servers nothing follows."""
        samples = self._metrics()
        return any(name.startswith("vllm:") for name, *_ in samples) and total_counters(samples) is None

    def _metrics(self) -> list[tuple[str, int, float]]:
        with contextlib.suppress(EngineError, UsageError, ValueError):
            families = text_string_to_metric_families(self._transport.text(self.metrics_path))
            samples = (sample for family in families for sample in family.samples)
            return [(sample.name, int(sample.labels.get("position", 0)), sample.value) for sample in samples]
        return []


def _has_tokens(count: int, chunks: list[Any]) -> bool:
    return sum(len(choice.get("token_ids") or ()) for chunk in chunks for choice in chunk["choices"]) >= count


def _malformed(error: Exception) -> EngineError:
    return EngineError(Failure(kind="crash", message=f"the reply is not a completion ({summarise(error)})"))

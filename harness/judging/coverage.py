"""The conditions that bugs in speculation need, and how to tell that a request has met one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from specparity.backends import Counters, EngineInfo, Generation, ModelInfo, Request
from specparity.backends.chat import has_media
from specparity.backends.values import ChatFeature, ParsedReply

#: The flag for what the default suite reaches.
STANDARD = "--suite standard"
PROCESSORS = "logits processors"
_CASES = "--cases FILE"
_SCRIPT = "--launch FILE --model script:NAME_OR_DIR"
_LACKING = {
    "tools": ("no tool parser reads the replies", "--launch, with --tool-call-parser"),
    "reasoning": ("no reasoning parser reads the replies", "--launch, with --reasoning-parser"),
    "structured": ("the engine takes no grammar for a chat", None),
}
_LONG_PROMPT, _LONG_OUTPUT, _LARGE_BATCH = 512, 256, 16
_LONGEST_IN_A_SUITE = 32768


@dataclass(frozen=True, kw_only=True)
class ServedRequest:
    """One request, as the speculative engine served it."""

    request: Request
    #: Empty if the engine did not answer.
    output: Generation
    #: Its own, or else its wave's.
    counters: Counters | None
    #: How many requests ran together, and whether any of them was sampled.
    batch: int
    beside_sampled: bool
    #: Whether its wave needed more than the cache holds, or had to queue for room in the batch.
    overfull: bool
    queued: bool
    #: Whether an earlier prompt began as its own does.
    repeated: bool

    @property
    def tokens(self) -> int:
        return len(self.output.token_ids or ()) or self.output.completion_tokens or 0

    @property
    def length(self) -> int:
        return len(self.request.prompt_ids) + self.tokens

    def ends_in_a_draft(self, reason: str) -> bool:
        """Where the engine does not list its steps, it is enough that the request had accepted tokens."""
        steps = self.output.steps
        return self.output.finish_reason == reason and (not steps or steps[-1][1] > 0)


@dataclass(frozen=True)
class Trigger:
    name: str
    holds: Callable[[ServedRequest], object]
    #: Why no case met it although `standard` ran, and what would.
    reason: str = "no case came to it"
    flag: str | None = _CASES
    #: Whether `standard` is meant to reach it on this setup.
    in_standard: bool = True
    #: False where a fault shows even if no draft is accepted.
    needs_accepted: bool = True


def triggers_of(model: ModelInfo, engine: EngineInfo, k: int, *, batches: bool) -> Iterator[Trigger]:
    yield Trigger(
        "rejected drafts",
        _has_rejection,
        "the drafter was never wrong",
        "--spec draft:error_rate=0.3",
        needs_accepted=False,
    )
    yield from _endings(model)
    yield from _lengths(model, {**model.boundaries, **engine.boundaries}, k)
    yield from _batches(model, engine) if batches else ()
    yield Trigger("temperature", lambda served: served.request.temperature)
    for name, key in (("top_k", None), ("top_p", None), ("min_p", "min_p")):
        yield _sent(model, key, name, partial(_samples_with, name))
    yield Trigger("seeds", lambda served: served.request.temperature and served.request.seed is not None)
    yield _sent(model, "n", "several choices", lambda served: served.request.n > 1)
    yield _sent(model, "logprobs", "logprobs", lambda served: served.request.logprobs is not None, "--drift")
    yield Trigger("streams", _is_streamed, "the backend does not stream", "--spec-url URL")
    yield Trigger(PROCESSORS, lambda served: processors_of(served.request, model), "the backend names none")
    yield from _agents(model)
    yield from _beyond_standard(engine)


def processors_of(request: Request, model: ModelInfo) -> list[str]:
    return [key for key in request.options if key not in model.neutral_options]


def _has_rejection(served: ServedRequest) -> bool:
    if (counters := served.counters) is None:
        return False
    return bool(counters.drafted - counters.accepted if counters.rejections is None else counters.rejections)


def _samples_with(name: str, served: ServedRequest) -> bool:
    return bool(served.request.temperature and getattr(served.request, name))


def _is_streamed(served: ServedRequest) -> bool:
    return served.output.streamed is not None or "streamed" in served.output.events


def _endings(model: ModelInfo) -> Iterator[Trigger]:
    eos = set(model.vocabulary.eos_ids)
    yield Trigger("max_tokens", lambda served: served.output.finish_reason == "length")
    yield Trigger("min_tokens", lambda served: served.request.min_tokens)
    no_draft = "no stop fell in an accepted draft"
    yield Trigger("stop ids", lambda s: s.request.stop_token_ids and s.ends_in_a_draft("stop"), no_draft)
    yield Trigger("stop strings", lambda s: s.request.stop and s.ends_in_a_draft("stop"), no_draft)

    def ends_in_eos(served: ServedRequest) -> bool:
        request, last = served.request, (served.output.token_ids or ())[-1:]
        by_eos = eos.intersection(last) if eos else not (request.stop or request.stop_token_ids)
        return bool(by_eos) and served.ends_in_a_draft("stop")

    yield Trigger("EOS", ends_in_eos, "no output ended in it after an accepted draft")


def _lengths(model: ModelInfo, boundaries: Mapping[str, int], k: int) -> Iterator[Trigger]:
    yield Trigger(
        "short prompts", lambda served: 0 < len(served.request.prompt_ids) <= k + 1, needs_accepted=False
    )
    context = model.context_length
    if context is None or context > _LONG_PROMPT:
        yield Trigger(
            "long prompts",
            lambda served: len(served.request.prompt_ids) >= _LONG_PROMPT,
            needs_accepted=False,
        )
    if context is None or context > 2 * _LONG_OUTPUT:
        yield Trigger("long outputs", lambda served: served.tokens >= _LONG_OUTPUT)
    ends = {name: length + 1 for name, length in boundaries.items() if not context or length < context}
    for name, length in (ends | ({"context": context} if context else {})).items():
        flag = "--suite boundaries" if length <= _LONGEST_IN_A_SUITE else _CASES
        reason = "no case was that long"
        size = length - (name != "context")
        yield Trigger(
            f"the end of the {name} ({size:,} tokens)",
            partial(_reaches, length),
            reason,
            flag,
            needs_accepted=False,
        )


def _reaches(length: int, served: ServedRequest) -> bool:
    return served.length >= length


def _batches(model: ModelInfo, engine: EngineInfo) -> Iterator[Trigger]:
    yield Trigger("batches", lambda served: served.batch > 1)
    yield Trigger(
        f"batches of over {_LARGE_BATCH}",
        lambda served: served.batch > _LARGE_BATCH,
        "no more requests run together",
        "--engine concurrency=64" if "served_model" in engine.settings else None,
    )
    yield Trigger(
        "greedy beside sampled", lambda served: served.beside_sampled and not served.request.temperature
    )
    yield Trigger("repeated prefixes", lambda served: served.repeated or "prefix hit" in served.output.events)
    yield Trigger("joining a running batch", lambda served: served.queued or "joined" in served.output.events)
    aborted = _sent(
        model, "abort_after", "aborted requests", lambda served: "aborted" in served.output.events
    )
    yield replace(aborted, needs_accepted=False)
    preempted = _sent(
        model, "preempt_after", "preemption", lambda s: s.overfull or "preempted" in s.output.events
    )
    yield replace(preempted, reason="it needs a smaller cache", flag="--engine KEY=VALUE")


def _sent(
    model: ModelInfo,
    key: str | None,
    name: str,
    holds: Callable[[ServedRequest], object],
    flag: str | None = None,
) -> Trigger:
    """One that needs the adapter to send `key`."""
    if key is None or key in model.request_keys:
        return Trigger(name, holds)
    return Trigger(name, holds, "the backend cannot ask for it", flag, in_standard=False)


def _agents(model: ModelInfo) -> Iterator[Trigger]:
    def parsed(served: ServedRequest) -> ParsedReply:
        """A parser sees a step's tokens together only in a stream."""
        return (_is_streamed(served) and served.output.parsed) or ParsedReply()

    def is_constrained(served: ServedRequest) -> bool:
        return bool(served.request.options.keys() & {"response_format", "structured_outputs"})

    def after_reasoning(served: ServedRequest) -> bool:
        return bool(parsed(served).reasoning and parsed(served).content) and is_constrained(served)

    triggers: dict[ChatFeature, dict[str, Callable[[ServedRequest], object]]] = {
        "tools": {
            "tool calls": lambda s: parsed(s).calls,
            "several tool calls": lambda s: parsed(s).calls[1:],
        },
        "reasoning": {
            "reasoning": lambda s: parsed(s).reasoning and (parsed(s).content or parsed(s).calls),
            "a grammar after reasoning": after_reasoning,
        },
        "structured": {"structured output": is_constrained},
    }
    for feature, named in triggers.items():
        if feature in model.chat_features:
            yield from (
                Trigger(name, holds, "no streamed reply had it", _SCRIPT) for name, holds in named.items()
            )
        else:
            name, holds = next(iter(named.items()))
            yield Trigger(name, holds, *_LACKING[feature], in_standard=False)


def _beyond_standard(engine: EngineInfo) -> Iterator[Trigger]:
    def unmet(
        name: str, reason: str, flag: str, holds: Callable[[ServedRequest], object] = lambda _: False
    ) -> Trigger:
        return Trigger(name, holds, reason, flag, in_standard=False)

    if engine.settings.get("enforce_eager"):
        yield unmet("graphs", "the engine ran eagerly", "--engine enforce_eager=false")
    for name in ("other values of k", "other engine settings"):
        yield unmet(name, "each needs another engine start", "specparity fuzz")
    yield unmet("images", "they need requests of your own", _CASES, lambda s: has_media(s.request.prompt))
    yield unmet("LoRA adapters", "each is served as a model of its own", "--model ADAPTER")

"""Sends requests to an engine once, and makes sure that an exception it survived has left it sound."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from specparity.backends import Counters, Failure, Generation, Request
from specparity.backends.errors import EngineError
from specparity.backends.values import is_crash_or_hang
from specparity.runner.pool import Engine, GetEngine

_LONGEST_DRAFT = 64
# A control this long has been through a few drafts.
_CONTROL_TOKENS = 8
# Of prefill, to the time of one decoded token.
_PROMPT_TOKENS_PER_STEP = 32


@dataclass
class SendResult:
    outputs: list[Generation | Failure]
    #: Set if these requests ended the engine.
    fatal: Failure | None = None
    counters: Counters | None = None
    seconds: float | None = None
    #: Whether they were the engine's first, which pay for compiling and for filling caches.
    cold: bool = False


@dataclass
class _Health:
    """Of an engine whose requests are independent."""

    #: The cheapest request that it has answered and must answer alike again, with its tokens.
    control: tuple[Request, tuple[int, ...]] | None = None
    #: The message of an exception that came before there was a control.
    unchecked: str | None = None


_used: WeakKeyDictionary[Engine, _Health] = WeakKeyDictionary()


def send(requests: Sequence[Request], get_engine: GetEngine, *, logprobs: bool = False) -> SendResult:
    try:
        engine = get_engine()
    except EngineError as error:
        return SendResult([error.failure] * len(requests))
    cold, health = engine not in _used, _used.setdefault(engine, _Health())
    before, started = engine.counters(), time.perf_counter()
    outputs = engine.generate(requests, logprobs=logprobs)
    reply = SendResult(outputs, seconds=time.perf_counter() - started, cold=cold)
    reply.fatal = next((out for out in outputs if isinstance(out, Failure)), None) if engine.closed else None
    reply.counters = Counters.total(output.counters for output in outputs if isinstance(output, Generation))
    if reply.counters is None and before is not None and not engine.closed:
        increase = _increase(before, engine.counters())
        reply.counters = increase if increase and increase.accepted <= _most_accepted(requests) else None
    if not engine.independent_requests:
        return reply
    if health.unchecked and not all(
        isinstance(o, Failure) and o.message == health.unchecked for o in outputs
    ):
        # That exception may have caused this answer, and only a new engine can tell.
        engine.close()
        return send(requests, get_engine, logprobs=logprobs)
    if not engine.closed:
        _check_health(engine, health, requests, outputs)
    return reply


def _check_health(
    engine: Engine, health: _Health, requests: Sequence[Request], outputs: Sequence[Generation | Failure]
) -> None:
    """After an exception the engine is closed, unless it still answers its control alike."""
    if crash := next(filter(is_crash_or_hang, outputs), None):
        if health.control is None:
            health.unchecked = crash.message
            return
        (again,) = engine.generate([health.control[0]])
        if not isinstance(again, Generation) or again.token_ids != health.control[1]:
            engine.close()
        return
    for request, output in zip(requests, outputs, strict=True):
        is_repeatable = not request.temperature or request.seed is not None
        if isinstance(output, Generation) and output.token_ids and is_repeatable:
            control = request, output.token_ids
            health.control = min(health.control or control, control, key=_cost)


def _cost(control: tuple[Request, tuple[int, ...]]) -> tuple[int, float]:
    request, token_ids = control
    steps = len(token_ids) + len(request.prompt_ids) / _PROMPT_TOKENS_PER_STEP
    return max(_CONTROL_TOKENS - len(token_ids), 0), steps


def _most_accepted(requests: Sequence[Request]) -> int:
    """More are other clients'. A streamed request is sent twice, and a last draft may go past the budget."""
    return sum(2 * (request.max_tokens + _LONGEST_DRAFT) for request in requests)


def _increase(before: Counters, after: Counters | None) -> Counters | None:
    # Totals that have gone down belong to a server that was restarted.
    if after is None or after.drafted < before.drafted:
        return None
    earlier = dict(enumerate(before.accepted_per_position))
    return Counters(
        drafted=after.drafted - before.drafted,
        accepted=after.accepted - before.accepted,
        drafts=None if after.drafts is None else after.drafts - (before.drafts or 0),
        accepted_per_position=tuple(
            count - earlier.get(place, 0) for place, count in enumerate(after.accepted_per_position)
        ),
    )

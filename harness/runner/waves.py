"""Plays a scenario on one side, and carries on past crashes and hangs."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakSet

from specparity.backends import Counters, EngineInfo, Failure, Generation, Request
from specparity.backends.errors import EngineError
from specparity.backends.values import is_crash_or_hang
from specparity.runner.pool import Engine
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job, Scenario, jobs_of

# Each costs a start. An engine that has failed this often on single requests fails on most.
MOST_RESTARTS_PER_WAVE = 3
# vLLM on a CPU dies when it has to split the prefill of a seeded request, with or without speculation. It
# splits at 4,096 tokens, less room for drafts. A CPU gains little from a larger prefill.
_PROMPT_TOKENS_ON_A_CPU = 2048
_LONGEST_DRAFT = 64
_warm: WeakSet[Engine] = WeakSet()


@dataclass
class Played:
    #: In the order of the wave's jobs.
    outputs: list[Generation | Failure] = field(default_factory=list)
    counters: Counters | None = None
    #: Of decoding alone. None if any request failed.
    seconds: float | None = None
    #: Whether it was its engine's first wave, which pays for compiling and for filling caches.
    cold: bool = False
    logprobs: bool = False


def announce(progress: Progress, scenario: Scenario, how: str) -> None:
    jobs = jobs_of(scenario)
    single = len(jobs) == 1
    progress.doing(f"Decoding {jobs[0].case.id if single else f'{len(jobs)} cases'} {how}", brief=single)


def wave_slices(jobs: Sequence[Job], size: int, engine: EngineInfo | None) -> Iterator[slice]:
    """Cuts jobs whose neighbours do not matter into waves of at most `size`."""
    room = _PROMPT_TOKENS_ON_A_CPU if engine and engine.device == "cpu" else math.inf
    start = tokens = 0
    for index, job in enumerate(jobs):
        tokens += len(job.request.prompt_ids)
        if index > start and (index - start == size or tokens > room):
            yield slice(start, index)
            start, tokens = index, len(job.request.prompt_ids)
    if jobs:
        yield slice(start, len(jobs))


def play(scenario: Scenario, get_engine: Callable[[], Engine], *, logprobs: bool = False) -> Iterator[Played]:
    """Each wave as it ends. `get_engine` restarts an engine that has failed."""
    for wave in scenario:
        played = Played(logprobs=logprobs)
        requests = [job.request for job in wave]
        played.outputs, killed_it = _send(requests, get_engine, played)
        # A pass with logprobs gives no verdict of a crash, so its culprit is not worth the restarts.
        if killed_it and len(wave) > 1 and not logprobs:
            played.outputs = _find_culprits(requests, played.outputs, get_engine, played)
        if any(isinstance(output, Failure) for output in played.outputs):
            played.seconds = None
        yield played


def outputs_of(
    scenario: Scenario, get_engine: Callable[[], Engine], *, logprobs: bool = False
) -> list[Generation | Failure]:
    outputs: list[Generation | Failure] = []
    for wave in play(scenario, get_engine, logprobs=logprobs):
        outputs += wave.outputs
        if logprobs and is_crash_or_hang(last := outputs[-1]):
            return outputs + [last] * (len(jobs_of(scenario)) - len(outputs))
    return outputs


def send_once(scenario: Scenario, get_engine: Callable[[], Engine]) -> dict[Job, Generation | Failure]:
    """With no search for the culprit of a crash."""
    outputs: dict[Job, Generation | Failure] = {}
    for wave in scenario:
        outputs.update(zip(wave, _send([job.request for job in wave], get_engine, Played())[0], strict=True))
    return outputs


def _send(
    requests: Sequence[Request], get_engine: Callable[[], Engine], played: Played
) -> tuple[list[Generation | Failure], bool]:
    """The outputs, and whether these requests ended the engine."""
    try:
        engine = get_engine()
    except EngineError as error:
        return [error.failure] * len(requests), False
    before = engine.counters()
    started = time.perf_counter()
    outputs = engine.generate(requests, logprobs=played.logprobs)
    played.seconds, played.cold = time.perf_counter() - started, engine not in _warm
    _warm.add(engine)
    per_request = [output.counters for output in outputs if isinstance(output, Generation)]
    counters = Counters.total(per_request)
    if counters is None and before is not None and not engine.closed:
        counters = _increase(before, engine.counters())
        if counters and counters.accepted > _most_accepted(requests):
            counters = None
    played.counters = Counters.total([played.counters, counters])
    return outputs, engine.closed


def _find_culprits(
    requests: Sequence[Request],
    together: list[Generation | Failure],
    get_engine: Callable[[], Engine],
    played: Played,
) -> list[Generation | Failure]:
    """Send a failed wave's requests one by one. If none fails alone, the fault needs the whole wave."""
    alone: list[Generation | Failure] = []
    restarts = 0
    for request in requests:
        if restarts < MOST_RESTARTS_PER_WAVE:
            outputs, killed_it = _send([request], get_engine, played)
            alone += outputs
            restarts += killed_it
    if restarts:
        return alone + _remarked(together[len(alone) :], "[in a wave that failed; not tried alone]")
    return _remarked(together, "(only when the wave's requests run together)")


def _remarked(outputs: list[Generation | Failure], remark: str) -> list[Generation | Failure]:
    return [
        replace(output, message=f"{output.message} {remark}") if isinstance(output, Failure) else output
        for output in outputs
    ]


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

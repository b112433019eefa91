"""Plays a scenario on one side, and carries on past crashes and hangs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from specparity.backends import Counters, EngineInfo, Failure, Generation
from specparity.backends.values import is_crash_or_hang
from specparity.runner.crashes import CrashHistory
from specparity.runner.pool import Engine, GetEngine
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job, Scenario, jobs_of
from specparity.runner.sending import SendResult, send

# vLLM on a CPU dies when it has to split the prefill of a seeded request, with or without speculation. It
# splits at 4,096 tokens, less room for drafts. A CPU gains little from a larger prefill.
_PROMPT_TOKENS_ON_A_CPU = 2048
# Only a batch that dies costs a start, so a few requests go one by one, and more in eighths, not in halves.
_MOST_ONE_BY_ONE, _PARTS = 32, 8
ONLY_TOGETHER = " (only when the wave's requests run together)"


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
    #: What ended the engine when the requests ran together, though smaller batches of them did not.
    together: Failure | None = None
    #: Those smaller batches.
    batches: list[list[Job]] = field(default_factory=list)

    def blaming(self) -> list[Generation | Failure]:
        """With a crash of the whole batch on its first request, so that the others keep their outputs."""
        answered = (place for place, output in enumerate(self.outputs) if isinstance(output, Generation))
        if self.together is None or (first := next(answered, None)) is None:
            return self.outputs
        message = self.together.message + ONLY_TOGETHER
        return [*self.outputs[:first], replace(self.together, message=message), *self.outputs[first + 1 :]]


@dataclass
class Sender:
    """Stands for a GetEngine, and remembers over a whole run what has crashed that side."""

    get_engine: GetEngine
    #: Shared by the sides: the first job of each job's batch, where the plain side cannot run a wave whole.
    batch_of: dict[Job, Job] = field(default_factory=dict)
    history: CrashHistory = field(default_factory=CrashHistory)

    def __call__(self) -> Engine:
        return self.get_engine()

    @staticmethod
    def of(get_engine: GetEngine) -> "Sender":
        return get_engine if isinstance(get_engine, Sender) else Sender(get_engine)

    def batches(self, wave: Iterable[Job]) -> list[list[Job]]:
        batches = defaultdict(list)
        for job in wave:
            batches[self.batch_of.get(job)].append(job)
        return list(batches.values())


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


def play(scenario: Scenario, get_engine: GetEngine, *, logprobs: bool = False) -> Iterator[Played]:
    """Each wave as it ends. `get_engine` restarts an engine that has failed."""
    sender = Sender.of(get_engine)
    for wave in scenario:
        played = play_wave(wave, sender, logprobs=logprobs)
        yield replace(played, outputs=played.blaming())


def play_wave(wave: Sequence[Job], sender: Sender, *, logprobs: bool = False) -> Played:
    """A crash that needs the whole batch is on no request, but in `together`."""
    attempt = _WaveAttempt(sender, logprobs)
    # A pass with logprobs gives no verdict of a crash, so its culprit is not worth the restarts.
    for batch in sender.batches(wave):
        (attempt.send if logprobs else attempt.answer)(batch)
    return attempt.played(wave)


def outputs_of(
    scenario: Scenario, get_engine: GetEngine, *, logprobs: bool = False
) -> list[Generation | Failure]:
    outputs: list[Generation | Failure] = []
    for wave in scenario:
        outputs += play_wave(wave, Sender.of(get_engine), logprobs=logprobs).outputs
        if logprobs and is_crash_or_hang(last := outputs[-1]):
            return outputs + [last] * (len(jobs_of(scenario)) - len(outputs))
    return outputs


def send_once(scenario: Scenario, get_engine: GetEngine) -> dict[Job, Generation | Failure]:
    """With no search for the culprit of a crash."""
    outputs: dict[Job, Generation | Failure] = {}
    for batch in (batch for wave in scenario for batch in Sender.of(get_engine).batches(wave)):
        outputs.update(zip(batch, send([job.request for job in batch], get_engine).outputs, strict=True))
    return outputs


class _WaveAttempt:
    """Gets an output for each request of a wave that can have one, in batches as large as will run."""

    def __init__(self, sender: Sender, logprobs: bool) -> None:
        self._sender, self._history, self._logprobs = sender, sender.history, logprobs
        self._outputs: dict[Job, Generation | Failure] = {}
        #: Those that ended the engine alone, or were not sent.
        self._lost: set[Job] = set()
        #: Of each job, the last batch that it was answered in.
        self._answered: dict[Job, tuple[list[Job], SendResult]] = {}
        self._together: Failure | None = None
        self._sends = 0

    def answer(self, batch: list[Job]) -> None:
        if len(batch) == 1 or self._history.is_hopeless:
            for job in batch:
                self._alone(job)
            return
        self._clear_suspects(batch)
        batch = self._kept(batch)
        if not batch or (failure := self.send(batch)) is None or len(batch) == 1:
            return
        self._in_parts(batch)
        if len(rest := self._kept(batch)) == len(batch):
            self._together = failure
        elif len(rest) > 1 and not self._history.is_spent:
            # A fault that needs the batch must still get its chance.
            self._together = self.send(rest) or self._together
        if not self._together and not any(is_crash_or_hang(self._outputs[job]) for job in batch):
            unsent = next(job for job in batch if job in self._lost)
            message = f"{failure.message} [in a wave that failed; not tried alone]"
            self._outputs[unsent] = replace(failure, message=message)

    def send(self, jobs: list[Job]) -> Failure | None:
        """Returns what ended the engine, if anything did."""
        reply = send([job.request for job in jobs], self._sender, logprobs=self._logprobs)
        self._sends += 1
        if reply.fatal and not self._logprobs:
            self._history.note_death(jobs, reply.fatal)
        if reply.fatal and len(jobs) == 1:
            self._lost.update(jobs)
        for job, output in zip(jobs, reply.outputs, strict=True):
            if not (reply.fatal and len(jobs) > 1 and job in self._answered):
                self._outputs[job] = output
            if not reply.fatal:
                if isinstance(output, Generation) and job not in self._answered:
                    self._history.note_answer(job)
                self._answered[job] = jobs, reply
        return reply.fatal

    def played(self, wave: Sequence[Job]) -> Played:
        outputs = [self._outputs[job] for job in wave]
        answers = {id(reply): (jobs, reply) for jobs, reply in self._answered.values()}.values()
        replies = [reply for _, reply in answers]
        is_timed = self._sends == len(replies) and not any(isinstance(out, Failure) for out in outputs)
        return Played(
            outputs=outputs,
            counters=Counters.total(reply.counters for reply in replies),
            seconds=sum(reply.seconds or 0 for reply in replies) if is_timed else None,
            cold=any(reply.cold for reply in replies),
            logprobs=self._logprobs,
            together=self._together,
            batches=[jobs for jobs, _ in answers] if self._together else [],
        )

    def _in_parts(self, jobs: list[Job]) -> int:
        """Of a batch that has died. Returns the size of parts that it came down to."""
        size = 1 if len(jobs) <= _MOST_ONE_BY_ONE else math.ceil(len(jobs) / _PARTS)
        while jobs:
            part, jobs, lost = jobs[:size], jobs[size:], len(self._lost)
            if len(part) == 1 or self._history.is_spent:
                for job in part:
                    self._alone(job)
            elif self.send(part):
                smaller = self._in_parts(part)
                # With no culprit it was their number, and other parts of this size would die too.
                size = smaller if len(self._lost) == lost else size
            if len(self._lost) > lost:
                self._clear_suspects(jobs)
                jobs = self._kept(jobs)
        return size

    def _clear_suspects(self, jobs: Iterable[Job]) -> None:
        """Alone, a culprit costs one start. In a batch it costs several."""
        for job in jobs:
            if job not in self._lost and self._history.suspects(job):
                self._alone(job)

    def _alone(self, job: Job) -> None:
        if job in self._answered or job in self._lost:
            return
        if why := self._history.why_not_send(job):
            self._outputs[job] = Failure(kind="unavailable", message=why, sent=False)
            self._lost.add(job)
        else:
            self.send([job])

    def _kept(self, jobs: Iterable[Job]) -> list[Job]:
        return [job for job in jobs if job not in self._lost]

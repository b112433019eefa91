"""One setup with one spec: sends it requests, and keeps what it counted."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from specparity.backends import Counters, Failure, Generation
from specparity.comparing.plan import LONGER_MAX_TOKENS, RequestKey
from specparity.judging.acceptance import Ruling
from specparity.runner.drafter_health import DrafterHealth
from specparity.runner.pool import Engine
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job
from specparity.runner.session import Session
from specparity.runner.waves import play, wave_slices

#: The requests whose counts are paired as one, where an engine counts only totals.
Unit = tuple[RequestKey, ...]
# Enough pairs for Student's t to be near its limit, and few enough to leave an engine some batching.
_UNITS = 16
_WAVE = 64
# Each costs a start or a time limit, and the first already decides the outcome.
_MOST_BROKEN_WAVES = 2


def split_into_units(keys: Sequence[RequestKey]) -> list[Unit]:
    return [tuple(keys[start::_UNITS]) for start in range(min(len(keys), _UNITS))]


class Arm:
    def __init__(
        self, name: str, session: Session, label: str, jobs: Mapping[str, Job], progress: Progress
    ) -> None:
        self.name = name
        self.label = label
        self.session = session
        self.health = DrafterHealth(session.config, session.engines, label, session.specs[label])
        self.answered: set[RequestKey] = set()
        self.failures: dict[RequestKey, Failure] = {}
        #: By wave, and also by request where the engine counts each.
        self.counted: dict[Unit, Counters] = {}
        #: Of decoding, for each token that the requests allowed.
        self.pace = 0.0
        self._jobs = jobs
        self.job = cache(self._job)
        self._progress = progress
        self._counts_each = False
        self._broken_waves = 0

    def send(self, units: Sequence[Unit]) -> None:
        seconds = tokens = 0.0
        for wave in self._waves(units):
            if self._broken_waves >= _MOST_BROKEN_WAVES:
                return
            [played] = play((tuple(map(self.job, wave)),), self._engine)
            failed = {a: out for a, out in zip(wave, played.outputs, strict=True) if isinstance(out, Failure)}
            self.failures |= failed
            self.answered |= set(wave) - failed.keys()
            self._broken_waves += any(failure.kind != "refused" for failure in failed.values())
            for key, output in zip(wave, played.outputs, strict=True):
                if isinstance(output, Generation) and output.counters:
                    self.counted[key,], self._counts_each = output.counters, True
            if played.counters and not failed and not self._counts_each:
                self.counted[wave] = played.counters
            if played.seconds and not played.cold:
                seconds, tokens = seconds + played.seconds, tokens + self.budget(wave)
                self.pace = seconds / tokens

    def total(self, unit: Unit) -> Counters | None:
        """None unless all of its requests were counted."""
        each = [self.counted.get((key,)) for key in unit]
        return Counters.total(each) if all(each) else self.counted.get(unit)

    def budget(self, keys: Sequence[RequestKey]) -> int:
        return sum(self.job(key).request.max_tokens for key in keys)

    def judge_drafter(self) -> Ruling:
        return self.health.judge([([*map(self.job, unit)], found) for unit, found in self.counted.items()])

    def _job(self, key: RequestKey) -> Job:
        job = self._jobs[key.case_id]
        request = replace(job.request, temperature=key.temperature, stream=False)
        if key.temperature:
            # Each request draws numbers of its own, and both sides draw the same ones.
            request = replace(request, seed=zlib.crc32(repr((*key, request.seed)).encode()) >> 1)
        else:
            request = replace(request, top_p=None, top_k=None, min_p=None, n=1)
        if key.longer and job.source.case.max_tokens is None:
            context = self.session.engines.model.context_length
            room = context - len(request.prompt_ids) if context else LONGER_MAX_TOKENS
            request = replace(request, max_tokens=max(min(LONGER_MAX_TOKENS, room), request.max_tokens))
        settings = ("temperature", "seed", "top_p", "top_k", "min_p", "n", "max_tokens", "stream")
        case = replace(job.case, **{name: getattr(request, name) for name in settings})
        return Job(job.source, case, request)

    def _waves(self, units: Sequence[Unit]) -> Iterator[Unit]:
        """Units one by one, until the engine shows that it counts each request and so can take more."""
        alone = self.session.independent
        for index, unit in enumerate(units):
            if alone or self._counts_each:
                rest, size = tuple(key for later in units[index:] for key in later), 1 if alone else _WAVE
                for part in wave_slices([*map(self.job, rest)], size, self.session.engines.info):
                    yield rest[part]
                return
            yield unit

    def _engine(self) -> Engine:
        engine = self.session.engines.speculative(
            self.session.specs[self.label], f"{self.label} (the {self.name})"
        )
        self._progress.doing(f"Decoding on the {self.name}")
        return engine

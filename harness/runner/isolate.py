"""Sends a failing case again: to see which other requests it needs, and how often it fails."""

import math
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from specparity.backends import Failure, Generation
from specparity.backends.engine import Engine
from specparity.judging.causes import Company
from specparity.judging.judge import judge_by_rules
from specparity.judging.verdicts import Verdict
from specparity.reductions import without_chunks
from specparity.reporting.reproduction import Recurrence
from specparity.runner.docket import Entry, around
from specparity.runner.engines import Engines
from specparity.runner.scenario import Job, Scenario, in_waves, jobs_of, up_to
from specparity.runner.waves import send_once

_REPEATS = 4
# A try may cost a start or a timeout. After the first two of a case, none begins later than this.
_SECONDS = 90


@dataclass(frozen=True, kw_only=True)
class Isolation:
    #: The case with the requests that it needs. None if it did not fail again.
    scenario: Scenario | None = None
    company: Company | None = None
    recurrence: Recurrence | None = None


class Isolator:
    def __init__(self, engines: Engines, speculative: Callable[[], Engine], fatal: Container[Job]) -> None:
        self._engines, self._speculative, self._fatal = engines, speculative, fatal
        # A server that is not ours cannot be had new.
        self._restarts = engines.setup.spec_url is None
        self._deadline = math.inf

    def isolate(self, entry: Entry) -> Isolation:
        self._deadline = time.monotonic() + _SECONDS
        job = entry.job
        others = [o for o in jobs_of(up_to(job, entry.scenario)) if o is not job and o not in self._fatal]
        beside = [other for other in others if other.case.wave == job.case.wave]
        if alone := self._fails(entry, [], restart=True):
            return self._isolated(entry, [], Company.NONE, Recurrence(1, 1))
        if beside and self._fails(entry, beside, restart=True):
            needed = self._fewest(entry, beside, restart=False)
            return self._isolated(entry, needed, None if alone is None else Company.BATCH, Recurrence(1, 1))
        company = None if alone is None or len(beside) == len(others) else Company.HISTORY
        if len(beside) < len(others) and self._has_time() and self._fails(entry, others, restart=True):
            return self._isolated(entry, self._fewest(entry, others, restart=True), company, Recurrence(1, 1))
        tries = [self._fails(entry, [], restart=False) for _ in range(_REPEATS) if self._has_time()]
        recurrence = Recurrence(len(tries) + 1, sum(map(bool, tries)))
        if recurrence.failures:
            return self._isolated(entry, [], company, recurrence)
        return Isolation(company=company if self._restarts else None, recurrence=recurrence)

    def repeat(self, entries: Sequence[Entry]) -> dict[Entry, Recurrence]:
        """With their neighbours, as they were sent at first."""
        self._deadline = time.monotonic() + _SECONDS
        counts = dict.fromkeys(entries, Recurrence(0, 0))
        for number in range(_REPEATS):
            for scenario in around(entries, self._fatal) if number < 2 or self._has_time() else ():
                outputs = send_once(scenario, self._speculative)
                for entry in (entry for entry in entries if entry.job in outputs):
                    tries, failures = counts[entry]
                    counts[entry] = Recurrence(
                        tries + 1, failures + bool(_fails_again(entry, outputs[entry.job]))
                    )
        return counts

    def _isolated(
        self, entry: Entry, needed: Sequence[Job], company: Company | None, seen: Recurrence
    ) -> Isolation:
        scenario = _scenario(entry, needed)
        return Isolation(scenario=scenario, company=company if self._restarts else None, recurrence=seen)

    def _fewest(self, entry: Entry, others: Sequence[Job], *, restart: bool) -> Sequence[Job]:
        """Only a user's prompts are worth the tries, since they go into a bundle."""
        ours = [job for job in others if not job.from_user]

        def first_that_fails(candidates: list[list[Job]]) -> list[Job] | None:
            in_time = takewhile(lambda _: self._has_time(), candidates)
            return next(
                (kept for kept in in_time if self._fails(entry, [*ours, *kept], restart=restart)), None
            )

        if not (users := [job for job in others if job.from_user]) or (ours and first_that_fails([[]]) == []):
            return ours
        return [*ours, *without_chunks(users, first_that_fails)]

    def _fails(self, entry: Entry, others: Sequence[Job], *, restart: bool) -> bool | None:
        if restart and self._restarts:
            self._engines.forget_speculative()
        return _fails_again(entry, send_once(_scenario(entry, others), self._speculative)[entry.job])

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline


def _scenario(entry: Entry, others: Sequence[Job]) -> Scenario:
    kept = {entry.job, *others}
    return in_waves([job for job in jobs_of(entry.scenario) if job in kept])


def _fails_again(entry: Entry, output: Generation | Failure) -> bool | None:
    """None if the output diverges earlier, or is wrong in another way, and so tells nothing."""
    judgement, before = entry.judgement, entry.output.token_ids or ()
    assert judgement is not None
    if judgement.first_wrong is None or not isinstance(output, Generation):
        if judgement.verdict is Verdict.NEAR_TIE and isinstance(output, Generation):
            return output.token_ids == before
        again = judge_by_rules(replace(entry.trial, speculative=output))
        return (again.verdict, again.cause) == (judgement.verdict, judgement.cause)
    position = judgement.first_wrong
    now = (output.token_ids or ())[: position + 1]
    if now == before[: position + 1]:
        return True
    # A tie may fall the other way alone, whatever the fault needs.
    if judgement.regret is not None and judgement.regret <= (judgement.tolerance or math.inf):
        return None
    mended = any(now == (*before[:position], best.token_id) for best in judgement.top_choices[:1])
    return False if mended else None

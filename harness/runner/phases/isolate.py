"""Sends a failing case again: to see which other requests it needs, and how often it fails."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from specparity.backends import Failure, Generation
from specparity.judging.causes import BatchContext
from specparity.judging.evidence import decide
from specparity.judging.judge import judge_by_rules
from specparity.judging.verdicts import Verdict
from specparity.reductions import without_chunks
from specparity.reporting.reproduction import Recurrence
from specparity.runner.context import RunContext
from specparity.runner.result_set import CaseState, ResultSet, around
from specparity.runner.scenario import Job, Scenario, in_waves, jobs_of, up_to
from specparity.runner.waves import send_once

_REPEATS = 4
# A try may cost a start or a timeout. After the first two of a case, none begins later than this.
_SECONDS = 90


@dataclass(frozen=True, kw_only=True)
class Isolation:
    #: The case with the requests that it needs. None if it did not fail again.
    scenario: Scenario | None = None
    batch_context: BatchContext | None = None
    recurrence: Recurrence | None = None


class Isolator:
    def __init__(self, context: RunContext, spec: ResultSet) -> None:
        self._engines, self._speculative, self._fatal = context.engines, context.speculative(spec), spec.fatal
        # A server that is not ours cannot be had new.
        self._restarts = context.config.setup.spec_url is None
        self._deadline = math.inf

    def is_worthwhile(self, case: CaseState) -> bool:
        """For a clue to a wrong token's cause, or to keep a user's other prompts out of the bundle."""
        others = [job for job in jobs_of(up_to(case.job, case.scenario)) if job is not case.job]
        if not others or decide(case).pooled or case.in_float32:
            return False
        gives_a_clue = self._restarts and case.has(Verdict.WRONG_TOKEN) and not case.job.case.temperature
        return gives_a_clue or any(job.from_user for job in others)

    def isolate(self, case: CaseState) -> Isolation:
        self._deadline = time.monotonic() + _SECONDS
        job = case.job
        others = [o for o in jobs_of(up_to(job, case.scenario)) if o is not job and o not in self._fatal]
        beside = [other for other in others if other.case.wave == job.case.wave]
        if alone := self._fails(case, [], restart=True):
            return self._isolated(case, [], BatchContext.NONE, Recurrence(1, 1))
        if beside and self._fails(case, beside, restart=True):
            needed = self._fewest(case, beside, restart=False)
            return self._isolated(
                case, needed, None if alone is None else BatchContext.BATCH, Recurrence(1, 1)
            )
        batch_context = None if alone is None or len(beside) == len(others) else BatchContext.HISTORY
        if len(beside) < len(others) and self._has_time() and self._fails(case, others, restart=True):
            return self._isolated(
                case, self._fewest(case, others, restart=True), batch_context, Recurrence(1, 1)
            )
        tries = [self._fails(case, [], restart=False) for _ in range(_REPEATS) if self._has_time()]
        recurrence = Recurrence(len(tries) + 1, sum(map(bool, tries)))
        if recurrence.failures:
            return self._isolated(case, [], batch_context, recurrence)
        return Isolation(batch_context=batch_context if self._restarts else None, recurrence=recurrence)

    def repeat(self, cases: Sequence[CaseState]) -> dict[CaseState, Recurrence]:
        """With their neighbours, as they were sent at first."""
        self._deadline = time.monotonic() + _SECONDS
        counts = dict.fromkeys(cases, Recurrence(0, 0))
        for number in range(_REPEATS):
            for scenario in around(cases, self._fatal) if number < 2 or self._has_time() else ():
                outputs = send_once(scenario, self._speculative)
                for case in (case for case in cases if case.job in outputs):
                    tries, failures = counts[case]
                    counts[case] = Recurrence(
                        tries + 1, failures + bool(_fails_again(case, outputs[case.job]))
                    )
        return counts

    def _isolated(
        self, case: CaseState, needed: Sequence[Job], batch_context: BatchContext | None, seen: Recurrence
    ) -> Isolation:
        scenario = _scenario(case, needed)
        return Isolation(
            scenario=scenario, batch_context=batch_context if self._restarts else None, recurrence=seen
        )

    def _fewest(self, case: CaseState, others: Sequence[Job], *, restart: bool) -> Sequence[Job]:
        """Only a user's prompts are worth the tries, since they go into a bundle."""
        ours = [job for job in others if not job.from_user]

        def first_that_fails(candidates: list[list[Job]]) -> list[Job] | None:
            in_time = takewhile(lambda _: self._has_time(), candidates)
            return next(
                (kept for kept in in_time if self._fails(case, [*ours, *kept], restart=restart)), None
            )

        if not (users := [job for job in others if job.from_user]) or (ours and first_that_fails([[]]) == []):
            return ours
        return [*ours, *without_chunks(users, first_that_fails)]

    def _fails(self, case: CaseState, others: Sequence[Job], *, restart: bool) -> bool | None:
        if restart and self._restarts:
            self._engines.forget_speculative()
        return _fails_again(case, send_once(_scenario(case, others), self._speculative)[case.job])

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline


def _scenario(case: CaseState, others: Sequence[Job]) -> Scenario:
    kept = {case.job, *others}
    return in_waves([job for job in jobs_of(case.scenario) if job in kept])


def _fails_again(case: CaseState, output: Generation | Failure) -> bool | None:
    """None if the output diverges earlier, or is wrong in another way, and so tells nothing."""
    judgement, before = decide(case), case.output.token_ids or ()
    if judgement.first_wrong is None or not isinstance(output, Generation):
        if judgement.verdict is Verdict.NEAR_TIE and isinstance(output, Generation):
            return output.token_ids == before
        again = judge_by_rules(replace(case.pair, speculative=output))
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

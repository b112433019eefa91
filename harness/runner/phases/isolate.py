"""Sends a failing case again: to see which other requests it needs, and how often it fails."""

import math
import time
from collections.abc import Iterable, Sequence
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
from specparity.runner.result_set import MOST_EQUAL_CHECKED, CaseState, ResultSet
from specparity.runner.scenario import Job, Scenario, in_waves, jobs_of, up_to
from specparity.runner.waves import ONLY_TOGETHER, send_once

_REPEATS = 4
# A try may cost a start or a timeout. After the first two of a case, the rest get this long.
_SECONDS = 90
# If time runs out with more of a user's prompts left than this, they were not shown to be needed.
_MOST_UNPROVEN = 4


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
        self._deadline = math.inf
        others = self._others(case)
        beside = [other for other in others if other.case.wave == case.job.case.wave]
        if alone := self._fails(case, [], restart=True):
            return self._isolated(case, [], BatchContext.NONE)
        in_its_wave = bool(beside) and self._fails(case, beside, restart=True)
        self._deadline = time.monotonic() + _SECONDS
        if in_its_wave:
            return self._isolated(
                case, self._fewest(case, beside, restart=False), None if alone is None else BatchContext.BATCH
            )
        has_history = len(beside) < len(others)
        context = BatchContext.HISTORY if has_history and alone is not None else None
        if has_history and self._fails(case, others, restart=True):
            return self._isolated(case, self._fewest(case, others, restart=True), context)
        tries = [self._fails(case, [], restart=False) for _ in range(_REPEATS) if self._has_time()]
        recurrence = Recurrence(len(tries) + 1, sum(map(bool, tries)))
        isolation = replace(self._isolated(case, [], context), recurrence=recurrence)
        return isolation if recurrence.failures else replace(isolation, scenario=None)

    def repeat(self, cases: Sequence[CaseState]) -> dict[CaseState, Recurrence]:
        """In their whole waves, and after the earlier ones if those are few."""
        self._deadline = time.monotonic() + _SECONDS
        needed: dict[int, set[Job]] = {}
        cut = set()
        for case in cases:
            others = self._others(case)
            beside = [other for other in others if other.case.wave == case.job.case.wave]
            if len(others) - len(beside) > MOST_EQUAL_CHECKED:
                others = beside
                cut.add(case)
            needed.setdefault(id(case.scenario), set()).update([case.job, *others])
        scenarios = {id(case.scenario): _scenario(case, needed[id(case.scenario)]) for case in cases}
        tries: list[set[CaseState]] = []
        while len(tries) < _REPEATS and (len(tries) < 2 or self._has_time()):
            sent = (send_once(scenario, self._speculative) for scenario in scenarios.values())
            outputs = {job: output for part in sent for job, output in part.items()}
            tries.append({case for case in cases if _fails_again(case, outputs[case.job])})
        counts = {case: Recurrence(len(tries), sum(case in failed for failed in tries)) for case in cases}
        # Without its history, a case that passes shows nothing.
        return {case: count for case, count in counts.items() if count.failures or case not in cut}

    def _others(self, case: CaseState) -> list[Job]:
        """Less those that ended the engine, unless they went down together with this one."""
        job = case.job
        return [
            other
            for other in jobs_of(up_to(job, case.scenario))
            if other is not job
            if other not in self._fatal or (job in self._fatal and other.case.wave == job.case.wave)
        ]

    def _isolated(self, case: CaseState, needed: Sequence[Job], context: BatchContext | None) -> Isolation:
        is_unproven = not self._has_time() and sum(job.from_user for job in needed) > _MOST_UNPROVEN
        return Isolation(
            scenario=None if is_unproven else _scenario(case, needed),
            batch_context=context if self._restarts else None,
            recurrence=Recurrence(1, 1),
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


def _scenario(case: CaseState, others: Iterable[Job]) -> Scenario:
    kept = {case.job, *others}
    return in_waves([job for job in jobs_of(case.scenario) if job in kept])


def _fails_again(case: CaseState, output: Generation | Failure) -> bool | None:
    """None if the output diverges earlier, or is wrong in another way, and so tells nothing."""
    judgement, before = decide(case), case.output.token_ids or ()
    if judgement.first_wrong is None or not isinstance(output, Generation):
        if judgement.verdict is Verdict.NEAR_TIE and isinstance(output, Generation):
            return output.token_ids == before
        again = judge_by_rules(replace(case.pair, speculative=output))
        return (again.verdict, again.cause) == (
            judgement.verdict,
            judgement.cause.removesuffix(ONLY_TOGETHER),
        )
    position = judgement.first_wrong
    now = (output.token_ids or ())[: position + 1]
    if now == before[: position + 1]:
        return True
    # A tie may fall the other way alone, whatever the fault needs.
    if judgement.regret is not None and judgement.regret <= (judgement.tolerance or math.inf):
        return None
    mended = any(now == (*before[:position], best.token_id) for best in judgement.top_choices[:1])
    return False if mended else None

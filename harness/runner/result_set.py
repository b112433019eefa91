"""One spec's cases: those that are still open, and the results of the rest."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from specparity.backends import Counters, Generation, Spec
from specparity.backends.values import is_crash_or_hang
from specparity.cases.selection import Selected
from specparity.cases.transcripts.script import parsers_of
from specparity.judging.causes import ObservedOutput
from specparity.judging.chance import false_alarm_rate
from specparity.judging.evidence import CaseEvidence, decide, is_wrong_after_tie, may_fail_by_chance
from specparity.judging.judge import PLAIN_FAILS
from specparity.judging.pairs import Judgement, no_baseline
from specparity.judging.symptom_rates import fail_one_sided_symptoms
from specparity.judging.verdicts import Outcome, Verdict
from specparity.known_bugs.listing import KnownBug
from specparity.known_bugs.matching import BugMatcher
from specparity.reporting.assembly import make_result
from specparity.reporting.checks import Check
from specparity.reporting.report import Result
from specparity.runner.coverage import TriggerLog
from specparity.runner.pool import EnginePool
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job, Scenario, in_waves, jobs_of, shuffled
from specparity.specs import draft_length
from specparity.spool import without_steps

#: How many cases with equal outputs are checked further, beside all that diverged.
MOST_EQUAL_CHECKED = 128


@dataclass(eq=False, slots=True, kw_only=True)
class CaseState(CaseEvidence):
    job: Job
    scenario: Scenario
    #: Whether outputs of its wave diverged, so that logprobs or float32 may yet change its verdict.
    in_doubt: bool = False


class ResultSet:
    def __init__(
        self,
        label: str,
        spec: Spec,
        wanted: Container[str],
        progress: Progress,
        specs: int,
        *,
        engines: EnginePool,
        allow_known_bugs: bool,
    ) -> None:
        """`specs` is how many the run has."""
        self._engines, self._allow_known_bugs = engines, allow_known_bugs
        self._rate = false_alarm_rate("symptoms", specs)
        self.label, self.spec, self.wanted = label, spec, wanted
        self._progress = progress
        self.open: dict[CaseState, None] = {}
        self.results: dict[str, Result] = {}
        self.failed: list[CaseState] = []
        #: The first outputs that passed. They show what is usual.
        self.passed: list[ObservedOutput] = []
        #: What crashed or hung its engine. Sent again, it would cost another start or timeout.
        self.fatal: set[Job] = set()
        self.counters: Counters | None = None
        self.triggers = TriggerLog(draft_length(spec))
        #: Of the whole spec, by name, as the phases have made them.
        self.checks: dict[str, Check] = {}
        #: Whether its engine answers any request at all. None until that is known.
        self.serves: bool | None = None
        #: Whether only the float32 rerun can still add to its evidence.
        self.is_judged = False

    def add(self, case: CaseState) -> CaseState:
        """From here on it is in the report, however the run ends."""
        self.open[case] = None
        if is_crash_or_hang(case.pair.speculative):
            self.fatal.add(case.job)
        return case

    def close(self, case: CaseState) -> Result:
        """The one place where a verdict is written."""
        result = self._result(case, decide(case))
        del self.open[case]
        self.results[case.case_id] = result
        if result.outcome is Outcome.FAIL:
            self.failed.append(case)
        elif result.outcome is Outcome.PASS and len(self.passed) < MOST_EQUAL_CHECKED:
            self.passed.append(ObservedOutput(case.job.request, case.output))
        self._progress.judged(result)
        return result

    def skip(self, unencodable: Selected) -> Result:
        """A user's own case was asked for, so the run cannot pass without it."""
        message = "The model's tokenizer gives no tokens for the prompt, so it was not sent."
        judgement = Judgement(verdict=Verdict.REFUSED, outcome=Outcome.SKIPPED, message=message)
        if unencodable.suite is None:
            judgement = no_baseline(f"{message} Give it text that the tokenizer knows, or leave it out.")
        result = make_result(unencodable.case, self.label, None, None, judgement)
        self.results[unencodable.case.id] = result
        return result

    def close_all(self) -> Iterator[Result]:
        for case, judgement in self._judge_unscored().items():
            case.among_others = judgement
        return iter([self.close(case) for case in list(self.open)])

    def open_results(self, *, cached: bool) -> dict[str, Result]:
        """As far as they are known. The cases stay open."""
        unscored = {} if cached else self._judge_unscored()
        return {
            case.case_id: self._result(case, unscored.get(case) or decide(case, cached=cached))
            for case in self.open
        }

    def doubts(self) -> list[CaseState]:
        """The open cases whose verdicts logprobs or float32 may change. Those that diverged come first."""
        cases = (case for case in self.open if is_in_doubt(case))
        return sorted(cases, key=lambda case: (case.has(Verdict.IDENTICAL), shuffled(case.job)))

    def has(self, verdict: Verdict) -> bool:
        """Among the failures and the open cases. Known bugs count only if they leave too little to check."""
        cases = [case for case in (*self.failed, *self.open) if case.has(verdict)]
        is_most = 2 * len(cases) > len(self.results) + len(self.open)
        return is_most or any(self._known_bug(case, decide(case)) is None for case in cases)

    def fails(self) -> bool:
        if self.failed or any(check.outcome is Outcome.FAIL for check in self.checks.values()):
            return True
        judged = (case for case in self.open if case.by_outputs or case.among_others)
        return any(decide(case).outcome is Outcome.FAIL for case in judged)

    def _judge_unscored(self) -> dict[CaseState, Judgement]:
        """Differences without scores can only be judged together."""
        cases = [case for case in self.open if is_unscored(case)]
        judgements = fail_one_sided_symptoms([(case.pair, decide(case)) for case in cases], self._rate)
        return dict(zip(cases, judgements, strict=True))

    def _result(self, case: CaseState, judgement: Judgement) -> Result:
        speculative = case.pair.speculative
        # We made it up, and the engine cannot serve it in any case. The coverage names what that leaves out.
        # Or it is one unlucky sample of a logged request, whose greedy copy has the verdict.
        is_unlucky = case.job.source.logged and may_fail_by_chance(case.pair)
        if judgement.cause == PLAIN_FAILS and (case.job.is_fitted or is_unlucky):
            judgement = replace(judgement, outcome=Outcome.SKIPPED)
        if isinstance(speculative, Generation) and speculative.steps and judgement.outcome is Outcome.PASS:
            speculative = without_steps(speculative)
        result = make_result(case.job.case, self.label, case.pair.plain, speculative, judgement)
        bug = self._known_bug(case, judgement)
        return replace(result, known_bug=bug, allowed=self._allow_known_bugs) if bug else result

    def _known_bug(self, case: CaseState, judgement: Judgement) -> KnownBug | None:
        is_failure = judgement.outcome is Outcome.FAIL
        return self.matcher.of_case(case.job.case, case.pair, judgement) if is_failure else None

    @property
    def matcher(self) -> BugMatcher:
        engines = self._engines
        return BugMatcher(
            # Behind the openai backend is an engine with bugs of its own.
            backend=(engines.info and engines.info.settings.get("server")) or engines.setup.backend,
            model=engines.model,
            engine=engines.info,
            spec=self.spec,
            parsers=parsers_of(engines.setup),
        )


def is_unscored(case: CaseState) -> bool:
    return case.has(Verdict.DIFFERS) and case.job.request.temperature == 0


def is_in_doubt(case: CaseState) -> bool:
    """A wrong token after a tie is too: logprobs may show that the fault began at the tie."""
    if not case.in_doubt or (judgement := case.by_outputs) is None:
        return case.in_doubt
    if judgement.verdict is Verdict.WRONG_TOKEN:
        return is_wrong_after_tie(judgement) and case.has(Verdict.WRONG_TOKEN)
    return judgement.verdict in (Verdict.IDENTICAL, Verdict.NEAR_TIE, Verdict.CONSISTENT)


def around(cases: Iterable[CaseState], without: Container[Job] = ()) -> Sequence[Scenario]:
    """The cases with their neighbours and history; or, if those are too many, by themselves."""
    groups: dict[int, list[CaseState]] = {}
    for case in cases:
        groups.setdefault(id(case.scenario), []).append(case)
    scenarios: list[Scenario] = []
    for group in groups.values():
        own = {case.job for case in group}
        last = max(job.case.wave for job in own)
        jobs = [job for job in jobs_of(group[0].scenario) if job.case.wave <= last]
        jobs = [job for job in jobs if job in own or job not in without]
        too_many = len(jobs) > max(MOST_EQUAL_CHECKED, 2 * len(own))
        scenarios.append(in_waves([job for job in jobs if job in own or not too_many]))
    return scenarios

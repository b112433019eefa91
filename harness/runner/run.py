"""A run: every spec on every scenario, against the plain side. `Run.results` lists its phases."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from specparity.backends import Counters
from specparity.cases.selection import Selected
from specparity.judging.evidence import Need, decide
from specparity.judging.noise import Noise, measure_noise
from specparity.judging.stages import Location
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.assembly import RunFacts, assemble_report
from specparity.reporting.checks import Check
from specparity.reporting.grouping import group_failures
from specparity.reporting.report import Finding, Report, Result
from specparity.runner.context import RunContext
from specparity.runner.phases.batch_variance import batch_variance
from specparity.runner.phases.fp32 import Wanted, for_float32, rerun_in_float32
from specparity.runner.phases.fresh_plain import refresh_if_failing, score_afresh
from specparity.runner.phases.generate import generate
from specparity.runner.phases.isolate import Isolation, Isolator
from specparity.runner.phases.locate import Locator, locate_in_samples, needs_experiments
from specparity.runner.phases.logprobs import compare_logprobs, decode_with_logprobs
from specparity.runner.phases.outliers import check_outliers, least_lone_regret
from specparity.runner.phases.score import leave_out_lost_cases
from specparity.runner.phases.small_regrets import pool_small_regrets
from specparity.runner.phases.stop_rules import probe_stop_rules
from specparity.runner.plain_scorer import Output
from specparity.runner.reproduction import RunOrigin, build_reproduction
from specparity.runner.result_set import MOST_EQUAL_CHECKED, CaseState, ResultSet, is_in_doubt, is_unscored
from specparity.runner.scenario import Job, Scenario, jobs_of, shuffled, unencodable_note
from specparity.runner.sensitivity import state_sensitivity

if TYPE_CHECKING:
    from specparity.runner.phases.sampling import SamplingCheck

# Each may cost several starts.
_MOST_SENT_AGAIN = 8


class Run:
    def __init__(
        self,
        context: RunContext,
        in_float32: "Callable[[Wanted, Sequence[Scenario]], Run]",
        recorded: dict[Job, Output] | None,
    ) -> None:
        self.context, self._in_float32, self._recorded = context, in_float32, recorded
        self.specs = {spec.label: spec for spec in context.specs}
        specs = {spec.label: spec.spec for spec in context.specs}
        self.origin = RunOrigin(context.config, specs, context.scenarios, context.engines)
        self._jobs = {job.case.id: job for scenario in context.scenarios for job in jobs_of(scenario)}
        self._rerun: Run | None = None
        self._isolated: dict[CaseState, Isolation] = {}
        self._located: dict[CaseState, Location] = {}
        self._equal: list[CaseState] = []
        self._notes: list[str] = []
        self._skipped: list[Selected] = []

    def skip(self, unencodable: Sequence[Selected]) -> None:
        """Before `results`. These cases get a result without being sent."""
        self._skipped += unencodable
        if unencodable:
            self._notes.append(unencodable_note(unencodable))

    def results(
        self, enough: Callable[[int], bool] = lambda _: False, meanwhile: Callable[[], None] = lambda: None
    ) -> Iterator[Result]:
        """Each result as soon as it is final. No work is done ahead of the caller's asking.

        `enough` is asked before each scenario, with the number played. `meanwhile` is called when the last
        speculative engine has done its part, before it may have to make way for the plain one.
        """
        context, engines, waiting = self.context, self.context.engines, []
        self._begin()
        for spec in context.specs:
            yield from (spec.skip(item) for item in self._skipped if item.case.id in spec.wanted)
            for wave in generate(context, spec, enough, self._recorded):
                score_afresh(context, spec, wave, may_swap=engines.has_room())
                yield from self._close_final(spec, wave)
            if engines.has_room():
                check_outliers(context, spec)
                batch_variance(context, spec)
            waiting.append((spec, _draw_samples(context, spec), decode_with_logprobs(context, spec)))
            if is_last := spec is context.specs[-1]:
                meanwhile()
            # The rest is for the plain engine, which may have to wait for room.
            while waiting and (is_last or engines.has_room()):
                spec, samples, second_pass = waiting.pop(0)
                while not spec.is_judged:
                    score_afresh(context, spec, spec.open)
                    check_outliers(context, spec)
                    leave_out_lost_cases(spec)
                    self._tell_of_failures(spec)
                    batch_variance(context, spec)
                    probe_stop_rules(context, spec)
                    if samples:
                        samples.judge()
                    compare_logprobs(context, spec, second_pass)
                    pool_small_regrets(context, spec)
                    spec.is_judged = not refresh_if_failing(context, spec)
                yield from self._close_judged(spec, keep=for_float32(context, spec))
        self._rerun = rerun_in_float32(context, self._in_float32, self._notes)
        for spec in context.specs:
            if spec.open:
                yield from self._close_judged(spec, keep=())

    def finish(self) -> Report:
        for _ in self.results():
            pass
        self.isolate()
        return self.report()

    def isolate(self) -> None:
        """For the case that each finding will show: which other requests it needs, and where it arises."""
        engines = self.context.engines
        for spec in self.context.specs if self.context.checks.isolate else ():
            if not spec.failed or spec.label in engines.failed_starts:
                continue
            isolator, failed = self._isolator(spec), {case.case_id: case for case in spec.failed}
            groups = group_failures(list(spec.results.values()), self._size, engines.model, engines.info)
            for case in (failed[first.case.id] for first, *_ in groups[:_MOST_SENT_AGAIN] if first.case):
                if isolator.is_worthwhile(case):
                    self.context.progress.doing(f"Trying {case.case_id} by itself")
                    self._isolated[case] = isolator.isolate(case)
                if needs_experiments(result := spec.results[case.case_id]) and not case.in_float32:
                    self.context.progress.doing(f"Looking for where {case.case_id} goes wrong")
                    scenario = self._isolated.get(case, Isolation()).scenario or case.scenario
                    locator = Locator(engines, self.context.speculative(spec), result, case.job, scenario)
                    self._located[case] = locator.locate()

    def repeat_failures(self, label: str, case_ids: Collection[str]) -> None:
        """Gives the first few of them a `recurrence`, which tells a steady failure from one by chance."""
        spec = self.specs[label]
        cases = [c for c in spec.failed if c.case_id in case_ids and not (decide(c).pooled or c.in_float32)]
        if cases:
            self.context.progress.doing("Sending the failing cases again")
            for case, recurrence in self._isolator(spec).repeat(cases[:_MOST_SENT_AGAIN]).items():
                spec.results[case.case_id] = replace(spec.results[case.case_id], recurrence=recurrence)

    @property
    def noise(self) -> Noise | None:
        return self.context.scorer.noise

    @property
    def counters(self) -> dict[str, Counters | None]:
        return {label: spec.counters for label, spec in self.specs.items()}

    def is_settled(self, label: str) -> bool:
        """Whether `results` has come so far that the spec's results and checks are all final."""
        return self.specs[label].is_judged and not self.specs[label].open

    def checks(self, label: str) -> list[Check]:
        """Of the results so far."""
        context, spec = self.context, self.specs[label]
        checks = [
            c for c in spec.checks.values() if not (self._is_unconfirmed(spec) and c.outcome is Outcome.FAIL)
        ]
        if not context.checks.figures:
            return checks
        info = context.engines.info
        floor = 0.0 if context.config.strict or info is None else measure_noise(info.dtype, []).floor
        again = self._rerun.specs[label].results if self._rerun and label in self._rerun.specs else {}
        passed_again = [case_id for case_id, result in again.items() if result.outcome is Outcome.PASS]
        sensitivity = state_sensitivity(spec, floor, least_lone_regret(context, spec), passed_again)
        return [
            *context.stats.checks(label, spec.spec),
            *checks,
            *filter(None, [sensitivity, spec.triggers.check(spec.results)]),
        ]

    def report(self, *, cut_short: str | None = None) -> Report:
        """`cut_short` says why the run has not finished. It changes nothing, so the run can go on."""
        known = [
            spec.results | spec.open_results(cached=self._is_unconfirmed(spec)) for spec in self.context.specs
        ]
        case_ids = [*self._jobs, *(selected.case.id for selected in self._skipped)]
        results = tuple(own[case_id] for own in known for case_id in case_ids if case_id in own)
        return assemble_report(results, self.facts(cut_short), self._size, self._trace)

    def facts(self, cut_short: str | None = None) -> RunFacts:
        config, engines, plain = self.context.config, self.context.engines, self.context.plain
        notes = [*config.notes, *engines.notes(), *self._notes, *dict.fromkeys(plain.notes if plain else ())]
        if retries := engines.usage.retries:
            notes.append(f"A gateway failed {retries} of the requests at first; they were sent again.")
        return RunFacts(
            setup=config.setup,
            model=engines.model,
            engine=engines.info,
            starts=engines.usage.starts,
            cached_cases=plain.cached_cases if plain else 0,
            noise=self.noise,
            counters=self.counters,
            checks={label: self.checks(label) for label in self.specs},
            cut_short=cut_short,
            notes=notes,
            specs_named=config.specs_chosen and not config.swept,
        )

    def origin_of(self, result: Result) -> RunOrigin:
        """Of the run that gave its outputs: this one, or the one in float32."""
        failed = (case for case in self.specs[result.spec or ""].failed if case.job.case is result.case)
        return self._rerun.origin if self._rerun and any(case.in_float32 for case in failed) else self.origin

    def _begin(self) -> None:
        context = self.context
        context.progress.expect(
            sum(case_id in spec.wanted for spec in context.specs for case_id in self._jobs)
        )
        if not self._recorded:
            context.scorer.begin()

    def _close_judged(self, spec: ResultSet, keep: Collection[CaseState]) -> list[Result]:
        self._tell_of_failures(spec)
        if not (kept := set(keep)):
            return list(spec.close_all())
        return [spec.close(case) for case in list(spec.open) if case not in kept and not is_unscored(case)]

    def _close_final(self, spec: ResultSet, wave: Sequence[CaseState]) -> list[Result]:
        """Of the equal outputs that are in doubt, only a sample stays open."""
        if not self.context.config.drift:
            self._equal += [case for case in wave if case.in_doubt and case.has(Verdict.IDENTICAL)]
            self._equal = sorted(
                (c for c in self._equal if c in spec.open), key=lambda case: shuffled(case.job)
            )
            for case in self._equal[MOST_EQUAL_CHECKED:]:
                case.in_doubt = not case.has(Verdict.IDENTICAL)
        final = (
            case
            for case in dict.fromkeys([*self._equal[MOST_EQUAL_CHECKED:], *wave])
            if not (self.context.need_of(case) or is_in_doubt(case) or is_unscored(case))
        )
        if any(case.by_outputs and case.by_outputs.outcome is Outcome.FAIL for case in wave):
            self.context.progress.found()
        return list(map(spec.close, final))

    def _tell_of_failures(self, spec: ResultSet) -> None:
        """Before they are closed, so that a failure is on disk by the time that it is printed."""
        if spec.fails() or any(check.outcome is Outcome.FAIL for check in self.checks(spec.label)):
            self.context.progress.found()

    def _is_unconfirmed(self, spec: ResultSet) -> bool:
        return self.context.cached and not spec.is_judged

    def _size(self, result: Result) -> tuple[int, int]:
        request = self._jobs[result.case.id if result.case else ""].request
        return len(request.prompt_ids), request.max_tokens

    def _trace(self, finding: Finding, case_ids: Sequence[str]) -> Finding:
        spec = self.specs[finding.spec or ""]
        case = next((case for case in spec.failed if case.case_id in case_ids[:1]), None)
        if self._rerun and case and case.in_float32 and finding.results:
            return replace(self._rerun._trace(finding, case_ids), rerun_dtype="float32")
        isolation = self._isolated.get(case) if case and finding.results else None
        location = self._located.get(case) if case and finding.results else None
        is_sampled = finding.kind == Verdict.WRONG_TOKEN and case and case.job.request.temperature
        if is_sampled or finding.kind == "sampling":
            location = locate_in_samples(spec, case_ids, self.context.engines.model)
        return build_reproduction(self.origin, finding, case_ids, spec.passed, isolation, location)

    def _isolator(self, spec: ResultSet) -> Isolator:
        self.origin.logs.setdefault(spec.label, self.context.engines.log_of(spec.label))
        return Isolator(self.context, spec)


def _draw_samples(context: RunContext, spec: ResultSet) -> "SamplingCheck | None":
    if not (cases := context.needing(Need.OTHER_SAMPLES, spec.open)):
        return None
    # It brings NumPy and SciPy, which a greedy run does without.
    from specparity.runner.phases.sampling import SamplingCheck

    check = SamplingCheck(context, spec, cases)
    check.draw()
    return check

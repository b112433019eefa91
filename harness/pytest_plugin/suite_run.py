"""The run behind the parity tests. It goes only as far as the current test needs, so -x saves the rest."""

from collections.abc import Callable, Collection, Mapping, Sequence

from specparity.cases.selection import Selected
from specparity.collecting import Collector, Ending
from specparity.judging.verdicts import Outcome
from specparity.reporting.assembly import conclude
from specparity.reporting.report import Report, Result
from specparity.runner.session import Session

Plan = Mapping[str, Sequence[Selected]]
_NOT_PASSED = (Outcome.FAIL, Outcome.INCONCLUSIVE)


class SuiteRun:
    def __init__(self, session: Session, plan: Plan, collector: Collector) -> None:
        self.plan = plan
        self.run = session.prepare(plan)
        #: Set once an error has ended the run.
        self.ending: Ending | None = None
        self._specs_named = session.config.specs_chosen
        self._pending = self.run.results()
        self._results: dict[tuple[str | None, str], Result] = {}
        self._collector = collector
        collector.watch(self)

    def result(self, spec: str, case_id: str) -> Result | None:
        """None if an error has ended the run."""
        self._advance(until=lambda: (spec, case_id) in self._results)
        return self._results.get((spec, case_id))

    def problems(self, spec: str, tested: Collection[str]) -> list[str]:
        """Why `specparity run` would not pass the spec, beyond what the tests of those cases show."""
        self._advance(until=lambda: self.run.is_settled(spec))
        if self.ending:
            return [f"inconclusive: an error ended the run early: {self.ending.error}"]
        report = self.run.report()
        summary = next(summary for summary in report.specs if summary.spec == spec)
        if summary.outcome is Outcome.SKIPPED:
            # Whether that matters depends on the other specs.
            self.settle_all()
            _, doubts = conclude(self.run.report().specs, None, specs_named=self._specs_named)
            return [f"inconclusive: {doubt}" for doubt in doubts]
        problems = [
            f"{check.name} of the whole spec, {check.outcome}: {check.message}"
            + (f" Known bug: {check.known_bug.id}." if check.known_bug else "")
            for check in summary.checks
            if check.outcome in _NOT_PASSED and not check.allowed
        ]
        shown = (r.outcome for case_id in tested if not (r := self._results[spec, case_id]).allowed)
        if problems or summary.outcome is Outcome.PASS or any(outcome in _NOT_PASSED for outcome in shown):
            return problems
        reasons = [f.message for f in report.findings if f.spec == spec and not f.allowed] or summary.notes
        return [f"{summary.outcome}, for the whole spec: {' '.join(reasons)}"]

    def settle_all(self) -> None:
        self._advance(until=lambda: False)

    def end(self, interrupted: bool) -> Ending:
        if self.ending:
            return self.ending
        return self._collector.end(KeyboardInterrupt()) if interrupted else self._collector.run(self)

    def finish(self) -> Report:
        is_whole = all(map(self.run.is_settled, self.plan))
        self.run.isolate()
        return self.run.report(cut_short=None if is_whole else "pytest ended before all cases had run.")

    def report(self, *, cut_short: str) -> Report:
        return self.run.report(cut_short=cut_short)

    def _advance(self, until: Callable[[], bool]) -> None:
        try:
            while not until() and (result := next(self._pending, None)):
                self._results[result.spec, result.case.id if result.case else ""] = result
        except Exception as error:
            self.ending = self._collector.end(error)

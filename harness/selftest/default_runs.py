"""Makes the default run on the reference decoder, with a fault or without, and keeps the plain engine."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from specparity.backends.reference.faults.fault import Fault
from specparity.backends.worker.forks import shared_imports
from specparity.backends.worker.patience import impatient
from specparity.cases.selection import Selected, select
from specparity.config import RunConfig
from specparity.judging.screen import can_screen
from specparity.judging.verdicts import Verdict
from specparity.reporting.report import Report
from specparity.runner.phases.score import passes_screen
from specparity.runner.progress import Progress, Uncounted
from specparity.runner.run import Run
from specparity.runner.session import Session
from specparity.selftest.early_end import until_failure
from specparity.specs import format_spec, parse_spec

_SHORTEST_TIMEOUT = 4.0
# For the faults that can only be in a model with a sliding window.
_WINDOW = {"sliding_window": 32}


@dataclass(frozen=True, kw_only=True)
class FaultyRun:
    report: Report
    #: The same run without the fault.
    healthy: Report
    #: By case id: the first position that the fault touched. The judge has not seen this.
    fired_at: Mapping[str, int]
    #: Whether `--screen` would have sent a failing case on to plain decoding, or found the fault by itself.
    screen_fails: bool


@dataclass(frozen=True)
class _HealthyRun:
    cases: list[Selected]
    report: Report
    #: What takes longer is stuck. A planted hang should cost seconds.
    timeout: float


class DefaultRuns(ExitStack):
    def __init__(self, config: RunConfig, progress: Progress) -> None:
        super().__init__()
        self._config, self._progress = config, Uncounted(progress, brief=True)
        self.enter_context(shared_imports())
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="specparity-"))
        self._truth = Path(folder, "truth.jsonl")
        self._session: Session | None = None
        self.callback(lambda: self._session.close() if self._session else None)
        self._healthy: dict[tuple[str, bool], _HealthyRun] = {}

    def dtype(self, label: str) -> str | None:
        info = self._open(label, window=False).engines.plain().info
        return info.dtype if info else None

    def healthy(self, label: str) -> Report:
        return self._healthy_run(label, window=False).report

    def faulty(self, label: str, fault: Fault) -> FaultyRun:
        """It ends at its first failure, unless the fault is a control."""
        healthy, spec = self._healthy_run(label, window=fault.needs_window), parse_spec(label)
        options = {**spec.options, "fault": fault.name, "truth": str(self._truth)}
        own = format_spec(replace(spec, options=options))
        session = self._open(own, window=fault.needs_window)

        def prepare() -> Run:
            session.engines.forget_speculative()
            self._truth.write_text("")
            return session.prepare({own: healthy.cases})

        with impatient("generate", "generate_with_logprobs", seconds=healthy.timeout):
            run, _ = until_failure(prepare, lambda _: fault.family is not None)
            run.isolate()
        report = run.report()
        return FaultyRun(
            report=report,
            healthy=healthy.report,
            fired_at=self._fired(run, report),
            screen_fails=_screen_fails(run, report, own),
        )

    def _healthy_run(self, label: str, *, window: bool) -> _HealthyRun:
        if (label, window) not in self._healthy:
            session = self._open(label, window=window)
            cases = session.cases(select((), ()))
            with impatient(seconds=_SHORTEST_TIMEOUT) as patience:
                report = session.prepare({label: cases}).finish()
            self._healthy[label, window] = _HealthyRun(cases, report, patience.seconds)
        return self._healthy[label, window]

    def _open(self, label: str, *, window: bool) -> Session:
        setup = self._config.setup
        setup = replace(setup, options={**_WINDOW, **setup.options}) if window else setup
        config = replace(self._config, setup=setup, given=setup, specs={label: parse_spec(label)})
        self._session = self._session.switch(config) if self._session else Session(config, self._progress)
        return self._session

    def _fired(self, run: Run, report: Report) -> dict[str, int]:
        lines = map(json.loads, self._truth.read_text().splitlines()[::-1])
        truth = {(tuple(line["prompt_ids"]), tuple(line["token_ids"])): line["fired_at"] for line in lines}
        jobs = (job for scenario in run.origin.scenarios for wave in scenario for job in wave)
        prompts = {job.case.id: job.request.prompt_ids for job in jobs}
        fired = {
            result.case.id: truth.get((prompts[result.case.id], result.speculative.token_ids or ()))
            for result in report.results
            if result.case
        }
        return {case_id: position for case_id, position in fired.items() if position is not None}


def _screen_fails(run: Run, report: Report, label: str) -> bool:
    """It makes no second pass, so drift and pooled regrets do not count."""
    if any(finding.kind in ("sampling", "acceptance") for finding in report.findings):
        return True
    return any(
        not can_screen(case.job.request, case.pair.model) or not passes_screen(run.context, case.pair)
        for case in run.specs[label].failed
        if not (case.has(Verdict.LOGPROB_DRIFT) or case.in_float32)
    )

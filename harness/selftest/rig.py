"""Runs workloads on the reference decoder, with a fault or without, and keeps the plain engine loaded."""

import json
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from specparity.backends.worker.forks import shared_imports
from specparity.cases.selection import Selected
from specparity.config import RunConfig
from specparity.judging.screen import can_screen
from specparity.judging.verdicts import Verdict
from specparity.reporting.report import Report
from specparity.runner.baseline import Baseline
from specparity.runner.progress import Progress, Uncounted
from specparity.runner.run import Run
from specparity.runner.screening import clear
from specparity.runner.session import Session
from specparity.selftest.workloads import CONTEXT, Workload
from specparity.specs import format_spec, parse_spec

# On a toy, a planted hang should cost seconds. What takes this many times a whole healthy run is stuck.
_PATIENCE, _SHORTEST_TIMEOUT = 3.0, 4.0


class Looks(NamedTuple):
    """What a run does beyond its first pass and the second look at near-ties."""

    drift: bool = False
    float32: bool = False


EVERY_LOOK = Looks(drift=True, float32=True)


@dataclass(frozen=True, kw_only=True)
class Played:
    report: Report
    seconds: float
    #: By case id: the first position that the fault touched. The judge has not seen this.
    fired_at: Mapping[str, int]
    #: Whether `--screen` would have sent a failing case on to plain decoding, or found the fault by itself.
    screen_fails: bool


class Rig(ExitStack):
    def __init__(self, config: RunConfig, progress: Progress) -> None:
        super().__init__()
        self._config, self._progress = config, Uncounted(progress, brief=True)
        self.enter_context(shared_imports())
        self._truth = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="specparity-")), "truth.jsonl"
        )
        self._current = self.enter_context(ExitStack())
        self._session: Session | None = None
        self._options: Mapping[str, Any] = {}
        self._cases: dict[tuple[Workload, str], list[Selected]] = {}
        self._healthy: dict[tuple[Workload, str, Looks], Played] = {}
        context = self._open({}).engines.model.context_length or CONTEXT
        self._context = {"max_model_len": CONTEXT} if context > CONTEXT else {}
        info = self._open(self._context).engines.plain().info
        self.dtype = info.dtype if info else ""

    def healthy(self, workload: Workload, label: str, looks: Looks) -> Played:
        """A run that has passed every look stands for one with fewer."""
        thorough = self._healthy.get((workload, label, EVERY_LOOK))
        if thorough and not thorough.report.findings:
            return thorough
        if (key := (workload, label, looks)) not in self._healthy:
            self._healthy[key] = self._play(workload, label, {}, self._config.setup.timeout, looks)
        return self._healthy[key]

    def faulty(self, workload: Workload, label: str, fault: str, looks: Looks) -> Played:
        timeout = max(_PATIENCE * self.healthy(workload, label, Looks()).seconds, _SHORTEST_TIMEOUT)
        planted = {"fault": fault, "truth": str(self._truth)}
        return self._play(workload, label, planted, min(timeout, self._config.setup.timeout), looks)

    def _open(self, options: Mapping[str, Any]) -> Session:
        if self._session is None or options != self._options:
            self._current.close()
            setup = replace(self._config.setup, options={**options, **self._config.setup.options})
            label = next(iter(self._config.specs))
            config = replace(self._config, setup=setup, given=setup, specs={label: self._config.specs[label]})
            self._session, self._options = (
                self._current.enter_context(Session(config, self._progress)),
                options,
            )
        return self._session

    def _play(
        self, workload: Workload, label: str, planted: Mapping[str, str], timeout: float, looks: Looks
    ) -> Played:
        session, spec = self._open({**self._context, **workload.options}), parse_spec(label)
        own = format_spec(replace(spec, options={**spec.options, **planted}))
        session.switch_spec(own)
        if (workload, label) not in self._cases:
            self._cases[workload, label] = session.cases(workload.selection(session.engines.any().encode))
        session.config = replace(session.config, drift=looks.drift, float32=looks.float32)
        # A new engine each time, so that a faulty run and its healthy twin have the same history.
        session.engines.forget_speculative()
        session.engines.speculative_timeout = timeout
        self._truth.write_text("")
        run, began = session.prepare({own: self._cases[workload, label]}), time.monotonic()
        report = run.finish()
        return Played(
            report=report,
            seconds=time.monotonic() - began,
            fired_at=self._fired(run, report),
            screen_fails=_screen_fails(run, report, session, own),
        )

    def _fired(self, run: Run, report: Report) -> dict[str, int]:
        lines = map(json.loads, self._truth.read_text().splitlines()[::-1])
        truth = {(tuple(line["prompt_ids"]), tuple(line["token_ids"])): line["fired_at"] for line in lines}
        jobs = (job for scenario in run.tracing.scenarios for wave in scenario for job in wave)
        prompts = {job.case.id: job.request.prompt_ids for job in jobs}
        fired = {
            result.case.id: truth.get((prompts[result.case.id], result.speculative.token_ids or ()))
            for result in report.results
            if result.case
        }
        return {case_id: position for case_id, position in fired.items() if position is not None}


def _screen_fails(run: Run, report: Report, session: Session, label: str) -> bool:
    """It makes no second pass, so drift and pooled regrets do not count."""
    assert isinstance(run.baseline, Baseline)
    if any(finding.kind in ("sampling", "acceptance") for finding in report.findings):
        return True
    return any(
        not can_screen(entry.job.request, entry.trial.model)
        or not clear(entry.trial, run.baseline, session.engines)
        for entry in run.docket.failed[label]
        if not entry.has(Verdict.LOGPROB_DRIFT)
    )

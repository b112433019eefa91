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
from specparity.runner.phases.score import passes_screen
from specparity.runner.progress import Progress, Uncounted
from specparity.runner.run import Run
from specparity.runner.session import Session
from specparity.selftest.workloads import CONTEXT, Workload
from specparity.specs import format_spec, parse_spec

# A planted hang should cost seconds. What takes this many times a whole healthy run is stuck.
_PATIENCE, _SHORTEST_TIMEOUT = 3.0, 4.0


class Extras(NamedTuple):
    """What a run does beyond its first pass and the second look at near-ties."""

    drift: bool = False
    float32: bool = False


ALL_EXTRAS = Extras(drift=True, float32=True)


@dataclass(frozen=True, kw_only=True)
class WorkloadRun:
    report: Report
    seconds: float
    #: By case id: the first position that the fault touched. The judge has not seen this.
    fired_at: Mapping[str, int]
    #: Whether `--screen` would have sent a failing case on to plain decoding, or found the fault by itself.
    screen_fails: bool


class WorkloadRunner(ExitStack):
    def __init__(self, config: RunConfig, progress: Progress) -> None:
        super().__init__()
        self._config, self._progress = config, Uncounted(progress, brief=True)
        self.enter_context(shared_imports())
        self._truth = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="specparity-")), "truth.jsonl"
        )
        self._session: Session | None = None
        self.callback(lambda: self._session.close() if self._session else None)
        self._cases: dict[tuple[Workload, str], list[Selected]] = {}
        self._healthy: dict[tuple[Workload, str, Extras], WorkloadRun] = {}
        context = self._open({}).engines.model.context_length or CONTEXT
        self._context = {"max_model_len": CONTEXT} if context > CONTEXT else {}
        info = self._open(self._context).engines.plain().info
        self.dtype = info.dtype if info else ""

    def healthy(self, workload: Workload, label: str, extras: Extras) -> WorkloadRun:
        """A run that has passed with all extras stands for one with fewer."""
        thorough = self._healthy.get((workload, label, ALL_EXTRAS))
        if thorough and not thorough.report.findings:
            return thorough
        if (key := (workload, label, extras)) not in self._healthy:
            self._healthy[key] = self._play(workload, label, {}, self._config.setup.timeout, extras)
        return self._healthy[key]

    def faulty(self, workload: Workload, label: str, fault: str, extras: Extras) -> WorkloadRun:
        timeout = max(_PATIENCE * self.healthy(workload, label, Extras()).seconds, _SHORTEST_TIMEOUT)
        planted = {"fault": fault, "truth": str(self._truth)}
        return self._play(workload, label, planted, min(timeout, self._config.setup.timeout), extras)

    def _open(self, options: Mapping[str, Any], label: str | None = None) -> Session:
        setup = replace(self._config.setup, options={**options, **self._config.setup.options})
        label = label or next(iter(self._config.specs))
        config = replace(self._config, setup=setup, given=setup, specs={label: parse_spec(label)})
        self._session = self._session.switch(config) if self._session else Session(config, self._progress)
        return self._session

    def _play(
        self, workload: Workload, label: str, planted: Mapping[str, str], timeout: float, extras: Extras
    ) -> WorkloadRun:
        spec = parse_spec(label)
        own = format_spec(replace(spec, options={**spec.options, **planted}))
        session = self._open({**self._context, **workload.options}, own)
        if (workload, label) not in self._cases:
            self._cases[workload, label] = session.cases(workload.selection(session.engines.any().encode))
        session.config = replace(session.config, drift=extras.drift, float32=extras.float32)
        # A new engine each time, so that a faulty run and its healthy twin have the same history.
        session.engines.forget_speculative()
        session.engines.speculative_timeout = timeout
        self._truth.write_text("")
        run, began = session.prepare({own: self._cases[workload, label]}), time.monotonic()
        report = run.finish()
        return WorkloadRun(
            report=report,
            seconds=time.monotonic() - began,
            fired_at=self._fired(run, report),
            screen_fails=_screen_fails(run, report, own),
        )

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

"""Runs the steps of one cell. This is all that a worker does, on this machine or in a cluster."""

import contextlib
import os
import subprocess
import tempfile
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from specparity.backends import UsageError, fingerprint
from specparity.backends.full_disk import tells_of_full_disk
from specparity.backends.redaction import Redactor
from specparity.backends.worker.client import find_python
from specparity.bundles.replaying import replay_bundle
from specparity.bundles.writing import write_bundles
from specparity.cases.selection import Selected
from specparity.cases.tiny.store import UnavailableModelError
from specparity.cases.tiny.sweep import SWEEP
from specparity.config import RunConfig
from specparity.gate.candidates import code_digest
from specparity.gate.cells import Cell, GateStep, working_in
from specparity.gate.devices import DEVICE_VARIABLES
from specparity.gate.journal import bundle_name, read_bundles
from specparity.gate.records import Record, gap_record, make_record
from specparity.gate.repeats import send_again
from specparity.gate.spread import Watched
from specparity.reporting.gate_schema import Gap
from specparity.reporting.report import Finding, Report
from specparity.reporting.reproduction import Recurrence
from specparity.reporting.schema import recast
from specparity.runner.cache import setup_key
from specparity.runner.progress import Progress
from specparity.runner.run import Run
from specparity.runner.session import Session
from specparity.runner.task import Task
from specparity.saving import BUNDLES

# A report takes time to make, so after these, only each doubling of the failures is sent at once.
_FAILURES_SENT = 16
_NOT_ENDED = "It has not ended."


class CellJob(NamedTuple):
    #: With only the steps that are still wanted.
    cell: Cell
    #: By step: the build that an earlier run has recorded for it, and the failures to send again.
    recorded: Mapping[str, str] = {}
    watched: Mapping[str, Watched] = {}


class StepEvent(NamedTuple):
    step: GateStep
    #: None if the earlier run's record stands.
    record: Record | None
    files: Mapping[str, bytes] = {}
    #: False for the failures so far of a step that goes on.
    has_ended: bool = True


class WorkerLostError(Exception):
    """The process or the machine that ran a job is gone."""


def run_steps(job: CellJob, tell: Callable[[StepEvent | str], None]) -> Iterator[StepEvent]:
    """`tell` gets what happens within a step."""
    with working_in(job.cell.folder), contextlib.ExitStack() as stack:
        work = _CellWork(job, tell, stack)
        for step in job.cell.steps:
            yield work.run(step)


class _CellWork(Progress):
    def __init__(
        self, job: CellJob, tell: Callable[[StepEvent | str], None], stack: contextlib.ExitStack
    ) -> None:
        self._job, self._cell, self._tell, self._stack = job, job.cell, tell, stack
        self._opened: Session | UsageError | None = None
        self._activity = ""
        self._current: tuple[GateStep, Run | Task] | None = None
        self._failures = 0

    def doing(self, activity: str, *, brief: bool = False) -> None:
        if not brief and activity != self._activity:
            self._activity = activity
            self._tell(activity)

    def found(self) -> None:
        self._failures += 1
        if self._current and (self._failures <= _FAILURES_SENT or self._failures.bit_count() == 1):
            step, task = self._current
            record = make_record(step, task.report(cut_short=_NOT_ENDED), Gap("unfinished", _NOT_ENDED))
            self._tell(StepEvent(step, record, has_ended=False))

    def run(self, step: GateStep) -> StepEvent:
        self._current, self._failures = None, 0
        try:
            return self._run(step)
        except Exception as error:
            gap = self._gap(error)
        # What was found before the error is kept.
        with contextlib.suppress(Exception):
            if self._current and (report := self._current[1].report(cut_short=gap.message)).results:
                return _with_bundles(step, report, Gap("error", gap.message))
        return StepEvent(step, gap_record(step, gap.what, gap.message))

    def _run(self, step: GateStep) -> StepEvent:
        if self._cell.config is None:
            message = f"The gate has no {self._cell.coordinates.backend} engine for this bundle."
            return StepEvent(step, gap_record(step, "skipped", message))
        python = self._config.setup.python
        if bundle := self._cell.bundle:
            report = replay_bundle(bundle, python=python, trust=True, progress=self)
            return StepEvent(step, recast(Record, make_record(step, report), python=python))
        if step.source == "parsers":
            event = _with_bundles(step, self._test_parsers(step))
            assert event.record
            return event._replace(record=recast(Record, event.record, python=python))
        if (build := self._build) and self._job.recorded.get(step.key) == build:
            return StepEvent(step, None)
        code = self._code
        event = _with_bundles(step, self._fuzz(step) if step.source == "fuzz" else self._run_cases(step))
        assert event.record
        return event._replace(record=recast(Record, event.record, build=build, code=code, python=python))

    def _gap(self, error: Exception) -> Gap:
        redactor = Redactor(self._cell.config.setup if self._cell.config else None)
        if isinstance(error, OSError):
            return Gap("error", redactor.prose(f"{error}. Put that right, and run the gate again."))
        if not isinstance(error, UsageError):
            trace = redactor.prose(traceback.format_exc())
            return Gap("error", f"specparity itself failed. Please report this.\n{trace}")
        # A tiny model that is misspelt is unavailable too, and that is an error.
        lacking = isinstance(error, UnavailableModelError) and self._cell.coordinates.model in SWEEP
        skipped = (self._cell.swept or lacking) and not tells_of_full_disk(str(error))
        return Gap("skipped" if skipped else "error", redactor.prose(str(error)))

    @cached_property
    def _config(self) -> RunConfig:
        config = self._cell.config
        assert config is not None
        if config.setup.python is None:
            return config
        return replace(config, setup=replace(config.setup, python=find_python(config.setup.python)))

    @property
    def _is_server(self) -> bool:
        return self._config.setup.spec_url is not None or self._config.setup.serve_arguments is not None

    def _session(self) -> Session:
        """One that failed to open is not tried again for each step."""
        if self._opened is None:
            try:
                self._opened = self._stack.enter_context(Session(self._config, self))
            except UsageError as error:
                self._opened = error
        if isinstance(self._opened, UsageError):
            raise self._opened
        return self._opened

    @cached_property
    def _build(self) -> str:
        """Changes with the engine, the weights, the variables or the hardware. It loads no weights."""
        if self._is_server:
            return ""
        session = self._session()
        # Under --jobs a cell gets whichever GPUs are free.
        lent = {name: os.environ.pop(name) for name in DEVICE_VARIABLES if name in os.environ}
        try:
            key = setup_key(session.engines)
        finally:
            os.environ.update(lent)
        drafters = [fingerprint.of_files(Path(spec.model)) for spec in session.specs.values() if spec.model]
        return fingerprint.digest(key, drafters) if key else ""

    @cached_property
    def _code(self) -> str | None:
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            return None if self._is_server else code_digest(self._config.setup)
        return None

    @cached_property
    def _cases(self) -> list[Selected]:
        assert self._cell.selection is not None
        return self._session().cases(self._cell.selection)

    def _run_cases(self, step: GateStep) -> Report:
        cases = [item for item in self._cases if (item.suite or item.file) in step.suites]
        session = self._session()
        session.config = replace(session.config, min_acceptance=step.min_acceptance)
        self._current = step, (run := session.prepare({step.spec: cases}))
        report, watched = run.finish(), self._job.watched.get(step.key, Watched())
        if not (known := [finding for finding in report.findings if finding.key in watched.known]):
            return report
        spread: list[str] = []
        seen: dict[str, Recurrence] = {}
        for finding in known:
            own, others = watched.split(finding)
            spread += own
            seen |= send_again(partial(_repeat, run, step.spec), own, others)
        report = run.report()
        results = (
            replace(r, recurrence=seen[r.case.id]) if r.case and r.case.id in seen else r
            for r in report.results
        )
        steady = {case for case, (tries, failures) in seen.items() if 0 < tries == failures}
        findings = (self._shown_by_spread(step, f, steady.intersection(spread)) for f in report.findings)
        return replace(report, results=tuple(results), findings=tuple(findings))

    def _shown_by_spread(self, step: GateStep, finding: Finding, spread: Collection[str]) -> Finding:
        """Its smallest case may be the old fault's, and a bundle of that would not show the new one."""
        steady = next(
            (result for result in finding.results if result.case and result.case.id in spread), None
        )
        if steady is None or steady is finding.results[0]:
            return finding
        cases = [item for item in self._cases if steady.case and item.case.id == steady.case.id]
        found = self._session().prepare({step.spec: cases}).finish().findings
        own = next((other for other in found if other.key == finding.key), None)
        others = (result for result in finding.results if result is not steady)
        return replace(own, results=(*own.results, *others), symptoms=finding.symptoms) if own else finding

    def _test_parsers(self, step: GateStep) -> Report:
        from specparity.parsing.task import ParserChoice, ParsersTask

        keys = self._cell.keys
        choice = ParserChoice(tool_parsers=keys.tool_parsers, reasoning_parsers=keys.reasoning_parsers)
        self._current = step, (task := ParsersTask(self._config, choice, self))
        return task.finish()

    def _fuzz(self, step: GateStep) -> Report:
        from specparity.search.fuzzing import fuzzing

        # The search has a session of its own, and needs the room.
        self._stack.close()
        config = replace(self._config, specs={step.spec: self._config.specs[step.spec]})
        self._current = step, (task := fuzzing(config, budget=step.budget, seed=step.seed, progress=self))
        return task.finish()


def _repeat(run: Run, spec: str, cases: Sequence[str]) -> dict[str, Recurrence]:
    run.repeat_failures(spec, cases)
    results = run.report().results
    return {r.case.id: r.recurrence for r in results if r.case and r.case.id in cases and r.recurrence}


def _with_bundles(step: GateStep, report: Report, cut_short: Gap | None = None) -> StepEvent:
    """The files travel with the record, since a worker may not see the gate's folder."""
    if report.findings:
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(prefix="specparity-") as name:
            out, findings = Path(name), []
            for finding, own in zip(
                write_bundles(report, out / BUNDLES).findings, report.findings, strict=True
            ):
                if finding.bundle is not None:
                    place = Path(bundle_name(finding.bundle.name, step.key))
                    finding.bundle.rename(out / place)
                    finding = replace(finding, bundle=place, command=own.command)
                findings.append(finding)
            record = make_record(step, replace(report, findings=tuple(findings)), cut_short)
            return StepEvent(step, record, read_bundles(out, record))
    return StepEvent(step, make_record(step, report, cut_short))

"""Runs the steps of one cell. This is all that a worker does, on this machine or in a cluster."""

import os
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from specparity.backends import UsageError, fingerprint
from specparity.backends.registry import find_backend
from specparity.backends.worker.client import find_python
from specparity.bundles.replaying import replay_bundle
from specparity.bundles.writing import write_bundles
from specparity.cases.selection import Selected
from specparity.cases.tiny.store import UnavailableModelError
from specparity.cases.tiny.sweep import SWEEP
from specparity.config import RunConfig
from specparity.gate.cells import Cell, Step, working_in
from specparity.gate.journal import bundle_name, read_bundles
from specparity.gate.records import UNSEEN, Record, gap_record, make_record, tells_of_full_disk
from specparity.reporting.report import Report
from specparity.runner.progress import Progress
from specparity.runner.session import Session


class Job(NamedTuple):
    #: With only the steps that are still wanted.
    cell: Cell
    #: For those that an earlier attempt has recorded, the build that it saw.
    recorded: Mapping[str, str]


class Done(NamedTuple):
    step: Step
    #: None if the earlier attempt's record stands.
    record: Record | None
    files: Mapping[str, bytes] = {}


class WorkerLostError(Exception):
    """The process or the machine that ran a job is gone."""


def run_steps(job: Job, progress: Progress) -> Iterator[Done]:
    with working_in(job.cell.folder), ExitStack() as stack:
        work = _Work(job.cell, progress, stack)
        for step in job.cell.steps:
            try:
                done = work.run(step, job.recorded.get(step.key))
            except UsageError as error:
                done = Done(step, _declined(job.cell, step, error))
            except OSError as error:
                done = Done(
                    step, gap_record(step, "error", f"{error}. Put that right, and run the gate again.")
                )
            except Exception:
                message = f"specparity itself failed. Please report this.\n{traceback.format_exc()}"
                done = Done(step, gap_record(step, "error", message))
            yield done


def _declined(cell: Cell, step: Step, error: UsageError) -> Record:
    """A toy that is misspelt is unavailable too, and that is an error."""
    lacking = isinstance(error, UnavailableModelError) and cell.coordinates.model in SWEEP
    skipped = (cell.swept or lacking) and not tells_of_full_disk(str(error))
    return gap_record(step, "skipped" if skipped else "error", str(error))


class _Work:
    def __init__(self, cell: Cell, progress: Progress, stack: ExitStack) -> None:
        self._cell = cell
        self._progress = progress
        self._stack = stack
        self._opened: Session | UsageError | None = None

    def run(self, step: Step, recorded: str | None) -> Done:
        if self._cell.config is None:
            backend = self._cell.coordinates.backend
            return Done(
                step, gap_record(step, "skipped", f"The gate has no {backend} engine for this bundle.")
            )
        python = self._config.setup.python
        if bundle := self._cell.bundle:
            report = replay_bundle(bundle, python=python, trust=True, progress=self._progress)
            return Done(step, replace(make_record(step, report), python=python))
        if recorded == self._build:
            return Done(step, None)
        build = self._build
        report, error = (self._fuzz(step), None) if step.source == "fuzz" else self._run_cases(step)
        report, files = _with_bundles(report, step.key)
        return Done(step, replace(make_record(step, report, error), build=build, python=python), files)

    @cached_property
    def _config(self) -> RunConfig:
        config = self._cell.config
        assert config is not None
        if config.setup.python is None:
            return config
        return replace(config, setup=replace(config.setup, python=find_python(config.setup.python)))

    def _session(self) -> Session:
        """One that failed to open is not tried again for each step."""
        if self._opened is None:
            try:
                self._opened = self._stack.enter_context(Session(self._config, self._progress))
            except UsageError as error:
                self._opened = error
        if isinstance(self._opened, UsageError):
            raise self._opened
        return self._opened

    @cached_property
    def _build(self) -> str:
        """Changes with the engine, the weights or the hardware. It loads no weights."""
        setup = self._config.setup
        if setup.spec_url is not None or setup.serve_arguments is not None:
            # The step's key has a launch script's path, but not what it says.
            return UNSEEN + fingerprint.digest(vars(setup))
        backend, session = find_backend(setup.backend), self._session()
        drafters = [fingerprint.of_files(Path(spec.model)) for spec in session.specs.values() if spec.model]
        variables = sorted(
            item for item in os.environ.items() if item[0].startswith(backend.variable_prefixes)
        )
        model = session.engines.model
        return fingerprint.digest(model.engine_version, model.fingerprint, drafters, variables)

    @cached_property
    def _cases(self) -> list[Selected]:
        assert self._cell.selection is not None
        return self._session().cases(self._cell.selection)

    def _run_cases(self, step: Step) -> tuple[Report, str | None]:
        cases = [item for item in self._cases if (item.suite or item.file) in step.suites]
        session = self._session()
        session.config = replace(session.config, min_acceptance=step.min_acceptance)
        run = session.prepare({step.spec: cases})
        try:
            return run.finish(), None
        except UsageError as error:
            if not (report := run.report(cut_short="An error ended the run early.")).results:
                raise
            return report, str(error)

    def _fuzz(self, step: Step) -> Report:
        from specparity.search.fuzzing import fuzz

        # The search starts engines of its own, and needs the room.
        self._stack.close()
        config = replace(self._config, specs={step.spec: self._config.specs[step.spec]})
        return fuzz(config, budget=step.budget, seed=step.seed, progress=self._progress)


def _with_bundles(report: Report, key: str) -> tuple[Report, dict[str, bytes]]:
    """The files travel with the record, since a worker may not see the gate's folder."""
    if not report.findings:
        return report, {}
    with tempfile.TemporaryDirectory(prefix="specparity-") as name:
        out, findings = Path(name), []
        for finding in write_bundles(report, (out / bundle_name("", key)).parent).findings:
            if finding.bundle is not None:
                place = Path(bundle_name(finding.bundle.name, key))
                finding.bundle.rename(out / place)
                finding = replace(finding, bundle=place, command=None)
            findings.append(finding)
        return replace(report, findings=tuple(findings)), read_bundles(out, key)

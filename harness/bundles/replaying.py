"""Runs a bundle's cases again, and says whether its fault is still there."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from specparity import servers
from specparity.backends import Setup, UsageError
from specparity.bundles.conclusion import conclude
from specparity.bundles.loading import Bundle
from specparity.bundles.models import copy_model, is_bundled
from specparity.bundles.unpacking import unpacked
from specparity.cases.case import Case
from specparity.cases.selection import Selected
from specparity.config import RunConfig, make_config
from specparity.judging.verdicts import Verdict
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Report
from specparity.runner.checks import ALL_CHECKS, NO_CHECKS
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job, jobs_of
from specparity.runner.session import Session
from specparity.specs import format_spec

_UNKNOWN = re.compile(r"no such|has no|unrecognized|unexpected keyword")


def replay_bundle(
    bundle: Bundle,
    *,
    python: str | os.PathLike[str] | None = None,
    trust: bool = False,
    progress: Progress | None = None,
) -> Report:
    """The outcome is `fail` while the bundle's fault is there, and `pass` once it is shown to be gone.

    Without `trust`, a bundle that has `needs_trust` settings is a UsageError.
    """
    require_trust(bundle, trust)
    with unpacked(bundle.path) as folder, tempfile.TemporaryDirectory(prefix="specparity-") as stage:
        model, drafter = (
            _staged(name, folder, Path(stage)) for name in (bundle._setup.model, bundle._spec.model)
        )
        setup = replace(
            bundle._setup, model=model or "", python=None if python is None else os.fspath(python)
        )
        if setup.serve_folder and not Path(setup.serve_folder).is_dir():
            setup = replace(setup, serve_folder=None)
        report = _run(bundle, _config(bundle, setup, drafter), progress)
    # The report must not point at the copies, which are gone.
    findings = (
        replace(found, bundle=bundle.path, command=None, _reproduction=None) for found in report.findings
    )
    shown = {**report.setup, "model": bundle._setup.model or report.setup["model"]}
    report = replace(report, findings=tuple(findings), setup=shown)
    return conclude(report, bundle.kind, bundle._manifest["finding"]["cases"])


def require_trust(bundle: Bundle, trust: bool) -> None:
    if bundle.needs_trust and not trust:
        raise UsageError(
            "The bundle has settings that could run code or reach another machine:\n"
            + "".join(f"  {one_line(setting)}\n" for setting in bundle.needs_trust)
            + "Nothing was run. If you trust them, give --trust."
        )


def _staged(name: str | None, folder: Path, stage: Path) -> str | None:
    """The engine gets a copy of a model's data, and so never sees any other file of the bundle."""
    if name is None or not is_bundled(name):
        return name
    copy_model(folder / name, stage / name)
    return str(stage / name)


def _config(bundle: Bundle, setup: Setup, drafter: str | None) -> RunConfig:
    manifest = bundle._manifest
    # The cache would only fill with entries for models that are gone after the replay.
    config = make_config(
        dtype=setup.dtype,
        strict=manifest["strict"],
        min_acceptance=manifest.get("min_acceptance"),
        cache=False,
        drift=bundle.kind == Verdict.LOGPROB_DRIFT,
        float32=False,
    )
    specs = {format_spec(bundle._spec): replace(bundle._spec, model=drafter)}
    return replace(config, setup=setup, given=setup, specs=specs)


def _run(bundle: Bundle, config: RunConfig, progress: Progress | None) -> Report:
    """Tries again without a pinned option that this release does not have."""
    try:
        with Session(config, progress) as session:
            return _run_cases(bundle, session)
    except UsageError as error:
        said, options = str(error).replace("-", "_"), config.setup.options
        lacking = [name for name in bundle._manifest["pinned"] if name in options and name in said]
        if not lacking or not _UNKNOWN.search(said):
            raise
    setup = replace(config.setup, options={name: options[name] for name in options if name not in lacking})
    note = f"This release has no {', '.join(lacking)}, so the replay went without."
    return _run(bundle, replace(config, setup=setup, notes=(*config.notes, note)), progress)


def _run_cases(bundle: Bundle, session: Session) -> Report:
    (label,) = session.config.specs
    failed = bundle._manifest["finding"]["cases"]
    pooled = not failed or any(case.temperature for case in bundle.cases if case.id in failed)
    run = session.prepare(
        {label: [Selected(case) for case in bundle.cases]}, checks=ALL_CHECKS if pooled else NO_CHECKS
    )
    jobs = [job for scenario in run.origin.scenarios for job in jobs_of(scenario)]
    if not failed or not (changed := _with_recorded_ids(bundle, jobs)):
        return run.finish()
    selected = [Selected(changed.get(case.id, case)) for case in bundle.cases]
    report = session.prepare({label: selected}, checks=ALL_CHECKS if pooled else NO_CHECKS).finish()
    note = f"The prompt of {', '.join(changed)} gives other tokens here, so the recorded ones were sent."
    return replace(report, notes=(*report.notes, note))


def _with_recorded_ids(bundle: Bundle, jobs: Sequence[Job]) -> dict[str, Case]:
    """A tokenizer or a chat template may have changed since, and the fault needs the ids that were sent."""
    recorded = bundle._manifest["prompt_ids"]
    # A server's chat endpoint is under test too, and takes no ids.
    chats = bundle._setup.backend == servers.BACKEND
    return {
        job.case.id: replace(job.case, prompt=None, messages=None, prompt_ids=recorded[job.case.id])
        for job in jobs
        if job.case.id in recorded and not (chats and job.case.messages)
        if list(job.request.prompt_ids) not in ([], recorded[job.case.id])
    }

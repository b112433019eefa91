"""Runs a bundle's cases again, and says whether its fault is still there."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from specparity.backends import Counters, Setup, UsageError
from specparity.backends.registry import find_backend
from specparity.bundles.loading import Bundle
from specparity.bundles.models import copy_model, is_bundled
from specparity.bundles.unpacking import unpacked
from specparity.cases.selection import Selected
from specparity.config import RunConfig, make_config
from specparity.judging.outcomes import combine, why_unproven
from specparity.judging.verdicts import Outcome
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Report
from specparity.running.progress import Progress
from specparity.running.scenario import jobs_of
from specparity.running.session import Session
from specparity.specs import spec_label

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
    return _concluded(bundle, report)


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
    spec = bundle._spec
    fields = {name: value for name in ("method", "model", "k") if (value := getattr(spec, name))}
    label = spec_label(fields | dict(spec.options))
    # The cache would only fill with entries for models that are gone after the replay.
    config = make_config(dtype=setup.dtype, strict=bundle._manifest["strict"], cache=False)
    return replace(config, setup=setup, given=setup, specs={label: replace(spec, model=drafter)})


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
    """A tokenizer or a chat template may have changed since, and the fault needs the ids that were sent."""
    (label,) = session.config.specs
    pooled = not bundle._manifest["finding"]["cases"]
    selected = [Selected(case) for case in bundle.cases]
    run = session.prepare({label: selected}, pooled_checks=pooled)
    recorded = bundle._manifest["prompt_ids"]
    changed = {
        job.case.id: replace(job.case, prompt=None, messages=None, prompt_ids=recorded[job.case.id])
        for scenario in run.tracing.scenarios
        for job in jobs_of(scenario)
        if job.request.prompt_ids and list(job.request.prompt_ids) != recorded.get(job.case.id)
        if job.case.id in recorded
        and not (job.case.messages and find_backend(bundle._setup.backend).is_client)
    }
    if not changed:
        return run.finish()
    selected = [replace(item, case=changed.get(item.case.id, item.case)) for item in selected]
    report = session.prepare({label: selected}, pooled_checks=pooled).finish()
    note = f"The prompt of {', '.join(changed)} gives other tokens here, so the recorded ones were sent."
    return replace(report, notes=(*report.notes, note))


def _concluded(bundle: Bundle, report: Report) -> Report:
    """The other cases are there as neighbours and history. What else befalls them is another matter."""
    watched = set(bundle._manifest["finding"]["cases"])
    results = [
        result for result in report.results if not watched or (result.case and result.case.id in watched)
    ]
    findings = [
        replace(finding, bundle=bundle.path, command=None, _reproduction=None)
        for finding in report.findings
        if any(result in results for result in finding.results) or not finding.results
    ]
    others = sum(result.outcome is Outcome.FAIL for result in report.results if result not in results)
    notes = (
        [f"{others} of the cases around it fail too; `specparity run --cases` shows them."] if others else []
    )
    report = replace(report, results=tuple(results), findings=tuple(findings))
    outcome, conclusion = _conclusion(bundle.kind, report)
    specs = tuple(replace(summary, outcome=outcome) for summary in report.specs)
    return replace(report, outcome=outcome, specs=specs, notes=(*report.notes, *notes, conclusion))


def _conclusion(kind: str, report: Report) -> tuple[Outcome, str]:
    if any(finding.kind == kind for finding in report.findings):
        return Outcome.FAIL, f"The bundle's {kind} is still there."
    (summary,) = report.specs
    outcomes: Sequence[Outcome] = [check.outcome for check in summary.checks if check.name == kind] or [
        result.outcome for result in report.results
    ]
    own = Counters.total(result.speculative.counters for result in report.results)
    whole = (
        None if summary.drafted is None else Counters(drafted=summary.drafted, accepted=summary.accepted or 0)
    )
    if combine(outcomes) is not Outcome.PASS:
        doubt = "It fails in another way." if report.findings else "The cases could not be judged."
    elif (doubt := why_unproven(own or whole) or "") == "":
        return Outcome.PASS, f"The bundle's {kind} is gone."
    return Outcome.INCONCLUSIVE, f"The bundle's {kind} did not show, but may not be gone. {doubt}"

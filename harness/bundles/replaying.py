"""Runs a bundle's cases again, and says whether its fault is still there."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from specparity import servers
from specparity.backends import Setup, UsageError
from specparity.backends.redaction import is_secret
from specparity.bundles.conclusion import conclude, narrow, shows_fault
from specparity.bundles.loading import Bundle
from specparity.bundles.manifest import tries_needed
from specparity.bundles.models import copy_model, data_files, is_bundled
from specparity.bundles.parser_bundle import replay_parser_bundle
from specparity.bundles.unpacking import unpacked
from specparity.cases.case import Case
from specparity.cases.selection import Selected
from specparity.config import RunConfig, make_config
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.assembly import make_finding
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Report
from specparity.runner.checks import ALL_CHECKS, Checks
from specparity.runner.progress import Progress, Uncounted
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
    if transcript := bundle._manifest.transcript:
        setup = replace(bundle._setup, python=None if python is None else os.fspath(python))
        return replay_parser_bundle(setup, transcript, bundle._manifest.wrong_part or "", bundle.path)
    with staged_config(bundle, python) as config:
        # How many tries there will be is not known beforehand.
        report = _run(bundle, config, progress and Uncounted(progress))
    # The report must not point at the copies, which are gone.
    findings = (
        replace(found, bundle=bundle.path, command=None, _reproduction=None) for found in report.findings
    )
    shown = {**report.setup, "model": bundle._setup.model or report.setup["model"]}
    return replace(report, findings=tuple(findings), setup=shown)


@contextmanager
def staged_config(bundle: Bundle, python: str | os.PathLike[str] | None) -> Iterator[RunConfig]:
    """The bundle's setup and spec, with copies of its models that last as long as the context."""
    with unpacked(bundle.path) as folder, tempfile.TemporaryDirectory(prefix="specparity-") as stage:
        model, drafter = (
            _staged(name, folder, Path(stage)) for name in (bundle._setup.model, bundle._spec.model)
        )
        setup = replace(
            bundle._setup, model=model or "", python=None if python is None else os.fspath(python)
        )
        setup = replace(setup, env=_from_the_shell(bundle) | dict(setup.env))
        if setup.serve_folder and not Path(setup.serve_folder).is_dir():
            setup = replace(setup, serve_folder=None)
        yield _config(bundle, setup, drafter)


def require_trust(bundle: Bundle, trust: bool) -> None:
    if bundle.needs_trust and not trust:
        raise UsageError(
            "The bundle has settings that could run code or reach another machine:\n"
            + "".join(f"  {one_line(setting)}\n" for setting in bundle.needs_trust)
            + "Nothing was run. If you trust them, give --trust."
        )


def _from_the_shell(bundle: Bundle) -> dict[str, str]:
    """In the setup, their values stay out of the report. A bundle must not choose a key for its server."""
    wanted = {name: os.environ[name] for name in bundle._manifest.withheld_variables if name in os.environ}
    return {name: value for name, value in wanted.items() if not is_secret(name, value)}


def _staged(name: str | None, folder: Path, stage: Path) -> str | None:
    """The engine gets a copy of a model's data, and so never sees any other file of the bundle."""
    if name is None or not is_bundled(name):
        return name
    copy_model(folder / name, data_files(folder / name), stage / name)
    return str(stage / name)


def _config(bundle: Bundle, setup: Setup, drafter: str | None) -> RunConfig:
    manifest = bundle._manifest
    # The cache would only fill with entries for models that are gone after the replay.
    config = make_config(
        dtype=setup.dtype,
        strict=manifest.strict,
        min_acceptance=manifest.min_acceptance,
        cache=False,
        drift=bundle.kind == Verdict.LOGPROB_DRIFT,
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
        lacking = [name for name in bundle._manifest.pinned if name in options and name in said]
        if not lacking or not _UNKNOWN.search(said):
            raise
    setup = replace(config.setup, options={name: options[name] for name in options if name not in lacking})
    note = f"This release has no {', '.join(lacking)}, so the replay went without."
    return _run(bundle, replace(config, setup=setup, notes=(*config.notes, note)), progress)


def _run_cases(bundle: Bundle, session: Session) -> Report:
    """The first try is judged as `run` judges. A fault that is still there mostly shows in it."""
    (label,), manifest = session.config.specs, bundle._manifest
    changed = _with_recorded_ids(bundle, session) if manifest.finding.cases else {}
    cases = [changed.get(case.id, case) for case in bundle.cases]
    run = session.prepare({label: list(map(Selected, cases))}, checks=replace(ALL_CHECKS, isolate=False))
    report = narrow(run.finish(), bundle)
    if changed:
        note = f"The prompt of {', '.join(changed)} gives other tokens here, so the recorded ones were sent."
        report = replace(report, notes=(*report.notes, note))
    tries = manifest.tries or (tries_needed(None) if manifest.finding.cases else 1)
    if tries == 1 or shows_fault(report, bundle):
        return conclude(report, bundle, 1, None)
    report, doubt = _try_again(bundle, session, cases, tries, report)
    return conclude(report, bundle, tries, doubt)


def _try_again(
    bundle: Bundle, session: Session, cases: Sequence[Case], tries: int, first: Report
) -> tuple[Report, str | None]:
    """The first try's report, with the fault if a later try shows it. If none does, what doubt they leave."""
    (label,), waves = session.config.specs, max(case.wave for case in cases) + 1
    copies = [
        (replace(case, id=f"{case.id} (try {number + 2})", wave=number * waves + case.wave), case, number + 2)
        for number in range(tries - 1)
        for case in cases
    ]
    failed = {
        copy.id: (case, number) for copy, case, number in copies if case.id in bundle._manifest.finding.cases
    }
    # Copies of one case are no independent samples, so nothing is pooled over them.
    run = session.prepare({label: [Selected(copy) for copy, *_ in copies]}, checks=Checks(plain_control=True))
    doubt = None
    for result in run.results():
        if result.case is None or result.case.id not in failed:
            continue
        case, number = failed[result.case.id]
        if result.outcome is Outcome.FAIL and result.verdict == bundle.kind and not result._pooled:
            shown, note = (
                (replace(result, case=case),),
                f"The fault is intermittent: it showed in try {number}.",
            )
            findings, notes = (make_finding(shown, None),), (*first.notes, note)
            return replace(first, results=shown, findings=findings, notes=notes), None
        is_sound_sample = case.temperature and result.verdict is Verdict.DIFFERS
        if result.outcome is not Outcome.PASS and not is_sound_sample:
            doubt = doubt or f"Try {number} gave {result.verdict}: {result.message}"
    return first, doubt


def _with_recorded_ids(bundle: Bundle, session: Session) -> dict[str, Case]:
    """A tokenizer or a chat template may have changed since, and the fault needs the ids that were sent."""
    recorded = bundle._manifest.prompt_ids
    # A server's chat endpoint is under test too, and takes no ids.
    chats = bundle._setup.backend == servers.BACKEND
    return {
        case.id: replace(case, prompt=None, messages=None, prompt_ids=recorded[case.id])
        for case in bundle.cases
        if case.id in recorded and not (chats and case.messages)
        if list(session.job(Selected(case)).request.prompt_ids) not in ([], recorded[case.id])
    }

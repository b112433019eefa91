"""Makes a reproduction fit to leave this machine: its models beside it, and nothing private in it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from specparity.backends import Setup
from specparity.backends.registry import find_backend
from specparity.bundles.models import copy_model, why_left_out
from specparity.bundles.privacy import BundleRedactor
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.report import Finding, Report
from specparity.reporting.reproduction import Reproduction, Sent

READ_BEFORE_SHARING = "The bundle holds your own prompts and their outputs. Read it before sharing."
_DTYPES = ("float64", "float32", "float16", "bfloat16")
# These can rest on how many of all the cases show a symptom, or drift.
_RESTS_ON_A_COUNT = (Verdict.DIFFERS, Verdict.LOGPROB_DRIFT)
_ENDS_AN_ENGINE = (Verdict.CRASH, Verdict.HANG)


class Packer:
    def __init__(self, folder: Path, redactor: BundleRedactor) -> None:
        self._folder = folder
        self._redactor = redactor
        #: What a reader of the bundle must know about its contents.
        self.notes: list[str] = []

    def pack(self, report: Report, finding: Finding, source: Reproduction) -> Reproduction:
        redactor, setup = self._redactor, source.setup
        # All secrets are learnt before anything that may quote them is written.
        env = redactor.settings(_inherited_variables(setup) | dict(setup.env))
        options, spec_options = map(redactor.settings, (setup.options, source.spec.options))
        arguments = setup.serve_arguments and tuple(redactor.arguments(setup.serve_arguments))
        waves = tuple(tuple(map(self._sent, wave)) for wave in _needed_waves(report, finding, source))
        packed = replace(
            setup,
            model=redactor.paths(setup.model) if setup.spec_url else self._model(setup.model, "model", setup),
            dtype=_dtype(source),
            options=redactor.paths(_with_absolute_paths(options)),
            env=redactor.paths(_with_absolute_paths(env)),
            python=None,
            serve_arguments=redactor.paths(arguments),
            serve_folder=redactor.paths(setup.serve_folder),
        )
        drafter = source.spec.model and self._model(source.spec.model, "drafter", setup)
        if any(sent.from_user for wave in waves for sent in wave):
            self.notes.append(READ_BEFORE_SHARING)
        if redactor.withheld:
            self.notes.append(f"Left out of the bundle as secret: {', '.join(redactor.withheld)}.")
        spec = replace(source.spec, model=drafter, options=redactor.paths(spec_options))
        return replace(
            source, setup=packed, spec=spec, model_name=redactor.paths(source.model_name), waves=waves
        )

    def _model(self, name: str, role: str, setup: Setup) -> str:
        path = Path(setup.serve_folder or "", name).absolute()
        if not name or not path.exists():
            return str(self._redactor.paths(name))
        needs_code = setup.options.get("trust_remote_code") and any(path.glob("*.py"))
        if reason := "has code of its own" if needs_code else why_left_out(path):
            place = str(self._redactor.paths(str(path)))
            self.notes.append(f"The {role} {reason}, so the bundle only names it: {place}.")
            return place
        target = role if path.is_dir() else role + path.suffix
        copy_model(path, self._folder / target, self._redactor)
        return f"./{target}"

    def _sent(self, sent: Sent) -> Sent:
        data, case = self._redactor.paths, sent.case
        shared = {"options": data(self._redactor.settings(case.options)), "stop": data(case.stop)}
        return sent._replace(
            case=replace(
                case, id=data(case.id), prompt=data(case.prompt), messages=data(case.messages), **shared
            ),
            request=replace(sent.request, prompt=data(sent.request.prompt), **shared),
        )


def _needed_waves(report: Report, finding: Finding, source: Reproduction) -> Iterator[list[Sent]]:
    """Up to the failing case's wave, less the neighbours that would end the engine for other reasons."""
    unusable = {
        result.case.id
        for result in report.results
        if result.case and result.spec == finding.spec
        if result.verdict in _ENDS_AN_ENGINE
        or result.outcome is Outcome.SKIPPED
        or (result.verdict is Verdict.NO_BASELINE and result.speculative.text is None)
        if result not in finding.results
    }
    failing = finding.case.id if finding.results and finding.case else None
    for wave in source.waves:
        if kept := [sent for sent in wave if sent.case.id == failing or sent.case.id not in unusable]:
            yield kept
        if any(sent.case.id == failing for sent in wave) and finding.kind not in _RESTS_ON_A_COUNT:
            return


def _inherited_variables(setup: Setup) -> dict[str, str]:
    """The engine's own switches that the shell had set. Its folders are this machine's business."""
    prefixes = find_backend(setup.backend).variable_prefixes
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(prefixes) and os.sep not in value
    }


def _with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: str(Path(value).absolute())
        if isinstance(value, str) and os.sep in value and os.access(value, os.F_OK)
        else value
        for name, value in settings.items()
    }


def _dtype(source: Reproduction) -> str | None:
    """The default depends on the machine. A single file, or a running server, has its own."""
    used, setup = source.engine and source.engine.dtype, source.setup
    return used if used in _DTYPES and not setup.spec_url and not Path(setup.model).is_file() else setup.dtype

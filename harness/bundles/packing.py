"""Makes a finding fit to leave this machine: its models beside it, and nothing private in it."""

import os
import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from specparity.backends import Request, Setup
from specparity.backends.redaction import ENGINE_VARIABLES, leaves, without_credentials
from specparity.backends.registry import find_backend
from specparity.backends.repro import HOME_MARK, MARK_AS_TEXT
from specparity.bundles.manifest import Manifest, RecordedEngine, RecordedFinding, tries_needed
from specparity.bundles.models import copy_model, files_to_pack, why_left_out
from specparity.bundles.privacy import BundleRedactor, map_strings
from specparity.cases.case import Case
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.report import Finding, Report
from specparity.reporting.reproduction import Reproduction, Sent

READ_BEFORE_SHARING = "The bundle holds your own prompts and their outputs. Read it before sharing."
_DTYPES = ("float64", "float32", "float16", "bfloat16")
_ENDS_AN_ENGINE = (Verdict.CRASH, Verdict.HANG)


class Packer:
    """Each of its public values can be written as it is."""

    def __init__(self, folder: Path, report: Report, finding: Finding, source: Reproduction) -> None:
        """The models are copied to `folder`. `report` has only the finding's own model."""
        self._folder, self._report, self._finding, self._source = folder, report, finding, source
        self._notes: list[str] = []
        self._doubt: str | None = None
        self.redactor = BundleRedactor(source.setup)
        # All secrets are learnt before anything that may quote them is written.
        for sent in (sent for wave in source.waves for sent in wave):
            self.redactor.learn_request(sent.request.options)
        self.waves = [list(map(self._sent, wave)) for wave in self._needed_waves()]
        self.manifest = self._manifest()

    def requests_up_to(self, case: Case | None) -> tuple[list[list[Request]], int]:
        """For a script: the waves as far as the one with `case`, and its place there. Else all, and 0."""
        places = {sent.case.id: (n, at) for n, wave in enumerate(self.waves) for at, sent in enumerate(wave)}
        last, index = places.get(self.redactor.paths(case.id) if case else "", (len(self.waves) - 1, 0))
        return [[_as_text(sent.request) for sent in wave] for wave in self.waves[: last + 1]], index

    def _manifest(self) -> Manifest:
        redactor, finding, source = self.redactor, self._finding, self._source
        spec = replace(source.spec, options=redactor.paths(redactor.settings(source.spec.options)))
        setup = self._setup()
        spec = replace(spec, model=spec.model and self._model(spec.model, "drafter", ""))
        sent = [item for wave in self.waves for item in wave]
        held = {item.case.id for item in sent}
        failing = [redactor.paths(result.case.id) for result in finding.results if result.case]
        if from_user := any(item.from_user for item in sent):
            self._notes.append(READ_BEFORE_SHARING)
        if redactor.withheld:
            self._notes.append(f"Left out of the bundle as secret: {', '.join(redactor.withheld)}.")
        if names := ", ".join(redactor.unknown_variables):
            self._notes.append(
                f"The values of these variables may be private, so set them yourself: {names}."
            )
        if source.recurrence and not source.recurrence.failures:
            self._doubt = f"When it was found, it did not come again in {source.recurrence.tries} tries."
        found_with = self._found_with()
        # An engine's error may quote the requests beside this one.
        quotes_engine = finding.kind in (*_ENDS_AN_ENGINE, Verdict.REFUSED)
        return Manifest(
            finding=RecordedFinding(
                kind=finding.kind,
                message=(redactor.log if quotes_engine else redactor.prose)(finding.message),
                symptoms=[symptom.value for symptom in finding.symptoms],
                needs=[redactor.prose(need) for need in finding.needs],
                cases=[case_id for case_id in failing if case_id in held],
            ),
            notes=self._notes,
            holds_user_prompts=from_user,
            cases_verbatim=True,
            setup=setup,
            withheld_variables=redactor.unknown_variables,
            spec=spec,
            strict=source.strict,
            min_acceptance=source.min_acceptance,
            tries=1 if _is_pooled(finding) else tries_needed(source.recurrence),
            doubt=self._doubt,
            pinned=[
                name for name, value in setup.options.items() if name in found_with.settings or value is False
            ],
            found_with=found_with,
            prompt_ids={
                item.case.id: list(item.request.prompt_ids)
                for item in sent
                if item.request.prompt_ids and item.case.prompt_ids is None
            },
        )

    def _setup(self) -> Setup:
        redactor, setup, engine = self.redactor, self._source.setup, self._source.engine
        env = redactor.variables(_with_absolute_paths(_inherited_variables(setup) | dict(setup.env)))
        options = _with_absolute_paths(redactor.settings(setup.options))
        arguments = setup.serve_arguments and redactor.arguments(setup.serve_arguments)
        subfolder = str(setup.options.get("subfolder") or "")
        # The default dtype depends on the machine. A single file, or a running server, has its own.
        has_own_dtype = setup.spec_url or Path(setup.model).is_file()
        return replace(
            setup,
            model=redactor.paths(setup.model)
            if setup.spec_url
            else self._model(setup.model, "model", subfolder),
            dtype=engine.dtype if engine and engine.dtype in _DTYPES and not has_own_dtype else setup.dtype,
            options=redactor.paths(options),
            env=redactor.paths(env),
            python=None,
            unset_env=tuple(name for name in setup.unset_env if name.startswith(ENGINE_VARIABLES)),
            serve_arguments=redactor.paths(arguments),
            serve_folder=redactor.paths(setup.serve_folder),
        )

    def _found_with(self) -> RecordedEngine:
        source, engine = self._source, self._source.engine
        return RecordedEngine(
            specparity=version("specparity"),
            engine_version=source.model.engine_version or None,
            engine_commit=source.model.engine_commit,
            model=self.redactor.paths(source.model_name) or None,
            dtype=(engine and engine.dtype) or None,
            device=(engine and engine.device) or None,
            settings=self.redactor.output(self.redactor.settings(engine.settings if engine else {})),
            machine=None if source.setup.spec_url else _machine(),
        )

    def _model(self, name: str, role: str, subfolder: str) -> str:
        setup = self._source.setup
        path = Path(setup.serve_folder or "", name).absolute()
        if not name or not path.exists():
            return str(self.redactor.paths(name))
        files = files_to_pack(path, subfolder)
        needs_code = setup.options.get("trust_remote_code") and any(path.glob("*.py"))
        if reason := "has code of its own" if needs_code else why_left_out(files):
            place = str(self.redactor.paths(str(path)))
            self._notes.append(f"The {role} {reason}, so the bundle only names it: {place}.")
            return place
        target = role if path.is_dir() else role + path.suffix
        copy_model(path, files, self._folder / target, self.redactor.config)
        return f"./{target}"

    def _sent(self, sent: Sent) -> Sent:
        options = without_credentials(sent.case.options)
        case = replace(sent.case, id=self.redactor.paths(sent.case.id), options=options)
        return sent._replace(case=case, request=replace(sent.request, options=options))

    def _needed_waves(self) -> list[list[Sent]]:
        """A user's request is kept only where the failure is shown to need it."""
        finding, source = self._finding, self._source
        shown_by = set(source.shown_by or ([finding.case.id] if finding.results and finding.case else []))
        last = max(
            (sent.case.wave for wave in source.waves for sent in wave if sent.case.id in shown_by),
            default=None,
        )
        waves = [[sent for sent in wave if last is None or sent.case.wave <= last] for wave in source.waves]
        # Shrinking, which finds the needs, has taken away the other requests first.
        if not source.isolated and not finding.needs:
            unusable = self._unusable() - shown_by
            waves = [[sent for sent in wave if sent.case.id not in unusable] for wave in waves]
            if finding.kind in _ENDS_AN_ENGINE:
                # Any of the requests that went down together may be the cause.
                shown_by |= {result.case.id for result in finding.results if result.case}
            others = {s.case.id for wave in waves for s in wave if s.from_user and s.case.id not in shown_by}
            if shown_by and others:
                waves = [[sent for sent in wave if sent.case.id not in others] for wave in waves]
                self._doubt = (
                    f"The bundle lacks {len(others)} of the requests that ran beside it or before it."
                )
                self._notes.append(f"{self._doubt} They are private, and were not shown to be needed.")
        self._sort_texts({sent.case.id for wave in waves for sent in wave})
        return [wave for wave in waves if wave]

    def _unusable(self) -> set[str]:
        """The neighbours that would end the engine for other reasons."""
        own = {result.case.id for result in self._finding.results if result.case}
        return {
            result.case.id
            for result in self._report.results
            if result.case and result.spec == self._finding.spec and result.case.id not in own
            if result.verdict in (*_ENDS_AN_ENGINE, Verdict.REFUSED)
            or result.outcome is Outcome.SKIPPED
            or (result.verdict is Verdict.NO_BASELINE and result.speculative.text is None)
        }

    def _sort_texts(self, held: set[str]) -> None:
        sent = [item for wave in self._source.waves for item in wave]
        ours = {item.case.id for item in sent if not item.from_user} - held

        def texts(*, of_held: bool) -> Iterator[str]:
            outputs = ((r.case, (r.plain, r.speculative)) for r in self._report.results if r.case)
            for case, replies in chain(outputs, ((item.case, ()) for item in sent)):
                if case.id not in ours and (case.id in held) == of_held:
                    contents = (
                        value for name, value in leaves("", case.messages) if name not in ("role", "type")
                    )
                    said = dict.fromkeys(reply.text for reply in replies)
                    yield from (text for text in (case.prompt, *contents, *said) if isinstance(text, str))

        self.redactor.own_texts = list(texts(of_held=True))
        self.redactor.other_texts = lambda: texts(of_held=False)


def _as_text(request: Request) -> Request:
    values = {field.name: getattr(request, field.name) for field in fields(request)}
    return replace(request, **map_strings(values, lambda text: text.replace(HOME_MARK, MARK_AS_TEXT)))


def _is_pooled(finding: Finding) -> bool:
    """Whether it rests on statistics, which have a stated sensitivity of their own."""
    if not finding.results or finding.results[0]._pooled:
        return True
    return finding.kind == Verdict.WRONG_TOKEN and bool(finding.case and finding.case.temperature)


def _inherited_variables(setup: Setup) -> dict[str, str]:
    """The engine's own switches that the shell had set. Its folders are this machine's business."""
    prefixes = find_backend(setup.backend).variable_prefixes
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(prefixes) and os.sep not in value and name not in setup.unset_env
    }


def _with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: str(Path(value).absolute())
        if isinstance(value, str) and os.sep in value and os.access(value, os.F_OK)
        else value
        for name, value in settings.items()
    }


def _machine() -> dict[str, Any]:
    cards = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
    return {
        "system": platform.platform(),
        "cpu": _model_name(Path("/proc/cpuinfo")) or platform.processor() or None,
        "cores": os.cpu_count(),
        "nvidia_gpus": [_model_name(card) for card in cards] or None,
    }


def _model_name(information: Path) -> str | None:
    text = information.read_text(errors="replace") if os.access(information, os.R_OK) else ""
    found = re.search(r"^(?:model name|Model)\s*:\s*(.+)", text, re.MULTILINE)
    return found[1] if found else None

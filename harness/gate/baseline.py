"""Reads earlier reports, of a gate, a run or a search, and finds a cell's counterpart in them."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from specparity.backends import UsageError
from specparity.backends.redaction import Redactor, shown_options, without_credentials
from specparity.cases.files.text import read_text
from specparity.cases.limits import BASELINE, TOO_DEEP, beyond_limits
from specparity.gate.cells import Cell, GateStep
from specparity.gate.paths import is_folder
from specparity.reporting.gate_schema import (
    BaselineDrafts,
    Coordinates,
    EarlierFinding,
    FoundWith,
    GateReport,
    GateResult,
    GateSpec,
    report_type,
)
from specparity.reporting.report import SCHEMA
from specparity.reporting.schema import FindingDoc, ReportDoc, ResultDoc, SetupDoc, SpecDoc, recast
from specparity.specs import parse_spec

#: The kind of a finding that only a comparison with a baseline can give.
ACCEPTANCE_DROP = "acceptance_drop"
_ADVICE = "Give the report.json of an earlier gate, run or fuzz."


@dataclass(kw_only=True, eq=False)
class PastSpec:
    spec: SpecDoc | None = None
    drafts: BaselineDrafts = field(default_factory=lambda: BaselineDrafts(drafted=None, accepted=None))
    #: Of its suites and case files. A search's cases do not come again.
    results: list[ResultDoc] = field(default_factory=list)
    findings: list[EarlierFinding] = field(default_factory=list)

    def pair(self, results: Sequence[ResultDoc]) -> list[tuple[ResultDoc, ResultDoc]]:
        """Ours with those of the same requests: by their digests, or by their ids where a side has none."""
        by_id, pairs, renamed = {old.case: old for old in self.results}, [], []
        for new in results:
            old = by_id.get(new.case)
            if old and (old.case_digest == new.case_digest or None in (old.case_digest, new.case_digest)):
                pairs.append((by_id.pop(new.case), new))
            elif new.case_digest:
                renamed.append(new)
        left: dict[str | None, deque[ResultDoc]] = defaultdict(deque)
        for old in by_id.values():
            left[old.case_digest].append(old)
        return pairs + [(left[new.case_digest].popleft(), new) for new in renamed if left[new.case_digest]]


@dataclass(frozen=True, kw_only=True)
class PastCell:
    id: str
    #: None for the report of a run or a search.
    coordinates: Coordinates | None
    setup: SetupDoc | None
    searched: bool = False
    #: False for one of a shard, or of a gate in which a step did not run.
    is_whole: bool = True
    specs: Mapping[str, PastSpec]

    def spec_for(self, step: GateStep) -> PastSpec | None:
        if self.searched:
            # A search varies k and the like.
            kin = [past for label, past in self.specs.items() if parse_spec(label).method == step.method]
            return PastSpec(findings=[finding for past in kin for finding in past.findings]) if kin else None
        named = (p for p in self.specs.values() if isinstance(p.spec, GateSpec) and p.spec.name == step.name)
        same = (past for label, past in self.specs.items() if parse_spec(label) == parse_spec(step.spec))
        return next(named, None) or next(same, None)


def load_baseline(path: Path) -> list[PastCell]:
    file = path / "report.json" if is_folder(path) else path
    try:
        values = json.loads(read_text(file, BASELINE), object_hook=_without_tokens)
    except RecursionError:
        raise UsageError(f"{file}: {TOO_DEEP} {_ADVICE}") from None
    except ValueError as error:
        raise UsageError(f"{file}: This is not JSON ({error}). {_ADVICE}") from None
    parts = values if isinstance(values, dict) else {}
    if type(schema := parts.get("schema")) is int and schema != SCHEMA:
        raise UsageError(
            f"{file} has the schema {schema}, and this release reads {SCHEMA}. Upgrade specparity."
        )
    # These parts go into the next report.
    if refusal := beyond_limits([parts.get("findings"), parts.get("unchecked")]):
        raise UsageError(f"{file}: {refusal} {_ADVICE}")
    try:
        document = msgspec.convert(values, report_type(values))
        cells = list(read_cells(document))
    except (msgspec.ValidationError, UnicodeError, UsageError) as error:
        why = str(error).removeprefix("--").rstrip(".")
        raise UsageError(
            f"{file}: This is not a whole report of an engine's results: {why}. {_ADVICE}"
        ) from None
    specs = (past.spec for cell in cells for past in cell.specs.values())
    if not (document.results or document.search or any(isinstance(s, GateSpec) and s.search for s in specs)):
        raise UsageError(f"{file}: The report has no results. {_ADVICE}")
    return cells


def _without_tokens(item: dict[str, Any]) -> dict[str, Any]:
    """Tokens are nearly all of a large report, and a gate needs only an output's text."""
    if "finish_reason" in item and "token_ids" in item and item.get("text"):
        item |= {"token_ids": None, "pieces": None, "text": item["text"] if "drafted" in item else None}
    return item


def read_cells(document: ReportDoc) -> Iterator[PastCell]:
    results: dict[str | None, list[ResultDoc]] = defaultdict(list)
    for result in () if document.search else document.results:
        if not isinstance(result, GateResult):
            results[result.model].append(result)
        elif result.source != "fuzz":
            results[result.cell].append(result)
    if isinstance(document, GateReport):
        for cell in document.cells:
            # A finding that was not shown to be gone is still known.
            found: list[FindingDoc | EarlierFinding] = [f for f in document.findings if f.cell == cell.id]
            found += [finding for finding in document.unchecked if finding.cell == cell.id]
            specs = _specs(cell.setup, cell.specs, results[cell.id], found)
            gaps = {gap.what for spec in cell.specs for gap in spec.gaps}
            is_whole = not (document.gate.part or gaps & {"error", "unfinished"})
            yield PastCell(
                id=cell.id, coordinates=cell.coordinates, setup=cell.setup, is_whole=is_whole, specs=specs
            )
        return
    if document.setup is None:
        raise UsageError("it has no setup")
    findings = [own for finding in document.findings for own in _for_each_model(finding, document)]
    for model in dict.fromkeys([*(s.model for s in document.specs), *results, *(f.model for f in findings)]):
        setup = recast(SetupDoc, document.setup, model=model or document.setup.model)
        summaries = [spec for spec in document.specs if spec.model == model]
        yield PastCell(
            id=" / ".join(filter(None, (setup.backend, setup.model, setup.dtype))),
            coordinates=None,
            setup=setup,
            searched=bool(document.search),
            specs=_specs(setup, summaries, results[model], [f for f in findings if f.model == model]),
        )


def _for_each_model(finding: FindingDoc, document: ReportDoc) -> list[FindingDoc]:
    """A run of `tiny:all` reports a named cause once, for all its models and specs."""
    if document.search or not (finding.model and finding.cause and finding.cases):
        return [finding]
    cases: dict[tuple[str | None, str | None], list[str | None]] = defaultdict(list)
    for result in document.results:
        if result.verdict == finding.kind and result.case in finding.cases:
            cases[result.model, result.spec].append(result.case)
    smallest = finding.case and finding.case.get("id")
    return [
        recast(
            FindingDoc,
            finding,
            model=model,
            spec=spec,
            cases=ids,
            case=finding.case if smallest in ids else None,
        )
        for (model, spec), ids in cases.items()
    ]


def _specs(
    setup: SetupDoc | None,
    summaries: Sequence[SpecDoc],
    results: Sequence[ResultDoc],
    findings: Sequence[FindingDoc | EarlierFinding],
) -> dict[str, PastSpec]:
    specs: dict[str, PastSpec] = defaultdict(PastSpec)
    for spec in summaries:
        drafts = recast(
            BaselineDrafts,
            spec,
            engine_version=setup and setup.engine_version,
            engine_commit=setup and setup.engine_commit,
        )
        specs[spec.spec] = PastSpec(spec=spec, drafts=drafts)
    for result in results:
        specs[result.spec or ""].results.append(result)
    for finding in findings:
        if finding.kind != ACCEPTANCE_DROP:
            past = specs[finding.spec or ""]
            past.findings.append(_handed_on(finding, past))
    for label in specs:
        parse_spec(label)
    return dict(specs)


def _handed_on(finding: FindingDoc | EarlierFinding, past: PastSpec) -> EarlierFinding:
    """It goes into the next report, without the secrets that an earlier release let through."""
    case, redactor = dict(finding.case or {}), Redactor()
    if isinstance(options := case.get("options"), dict):
        redactor.learn_request(options)
        case["options"] = without_credentials(options)
        if not case["options"]:
            del case["options"]
    # An unchecked finding brings its own, since the report that hands it on ran with other settings.
    settings = finding.found_with if isinstance(finding, EarlierFinding) else _found_with(finding, past)
    message = redactor.prose(finding.message)
    return recast(EarlierFinding, finding, case=case or None, message=message, found_with=settings)


def _found_with(finding: FindingDoc, past: PastSpec) -> FoundWith:
    cases = None if finding.cases else [str(result.case) for result in past.results]
    known = FoundWith(rerun_dtype=finding.rerun_dtype, cases=cases)
    if isinstance(past.spec, GateSpec):
        return recast(
            FoundWith, known, max_tokens=past.spec.max_tokens, min_acceptance=past.spec.min_acceptance
        )
    # A run of 0.1.0, which has no digests, does not give its floor. Any that failed lay above its rate.
    is_old = finding.kind == "acceptance" and not any(result.case_digest for result in past.results)
    floor = past.drafts.rate if is_old else finding.min_acceptance
    return known if floor is None else recast(FoundWith, known, min_acceptance=floor)


def counterparts(cell: Cell, setup: SetupDoc | None, baseline: Sequence[PastCell]) -> list[PastCell]:
    """One cell of a gate, or the runs and searches that had its specs. `setup` is what it really used."""
    alike = [past for past in baseline if _is_alike(past, cell, setup)]
    named = [past for past in alike if past.coordinates == cell.coordinates]
    runs = [past for past in alike if past.coordinates is None and any(map(past.spec_for, cell.steps))]
    return named[-1:] or runs or alike[-1:]


def past_spec(step: GateStep, cells: Sequence[PastCell]) -> PastSpec | None:
    """The last run that had this spec, with what the searches found besides."""
    runs = [spec for cell in cells if not cell.searched and (spec := cell.spec_for(step))]
    specs = [*runs[-1:], *(spec for cell in cells if cell.searched and (spec := cell.spec_for(step)))]
    findings = [finding for spec in specs for finding in spec.findings]
    return replace(specs[0], findings=findings) if specs else None


def _is_alike(past: PastCell, cell: Cell, setup: SetupDoc | None) -> bool:
    if past.coordinates is not None:
        return past.coordinates.on_any_engine == cell.coordinates.on_any_engine
    if cell.config is None or cell.bundle is not None or past.setup is None:
        return False
    model, dtype = (setup and setup.model) or cell.config.setup.model, setup and setup.dtype
    options = shown_options(cell.config.setup.options) if cell.coordinates.options else {}
    return (
        past.setup.backend == cell.coordinates.backend
        and _is_same_model(past.setup.model or "", model, cell.folder)
        # A run whose results were all cached, or refused, may not know its dtype.
        and (past.setup.dtype == dtype or None in (past.setup.dtype, dtype))
        and all(past.setup.settings.get(name) == value for name, value in options.items())
    )


def _is_same_model(theirs: str, ours: str, folder: Path) -> bool:
    """A run does not say where it was started, so its path is tried from here and from the gate's folder."""
    places = (Path(theirs), folder / theirs) if theirs.isprintable() else ()
    return theirs == ours or (folder / ours).resolve() in map(Path.resolve, places)

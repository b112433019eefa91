"""Reads earlier reports, of a gate, a run or a search, and finds a cell's counterpart in them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from specparity.backends import UsageError
from specparity.backends.redaction import shown_options
from specparity.cases.files.text import read_text
from specparity.cases.limits import BASELINE, TOO_DEEP, beyond_limits
from specparity.gate.baseline_shape import find_damage
from specparity.gate.cells import Cell, Coordinates, Step
from specparity.gate.paths import is_folder
from specparity.gate.records import Json
from specparity.reporting.report import SCHEMA
from specparity.specs import parse_spec

#: The kind of a finding that only a comparison with a baseline can give.
ACCEPTANCE_DROP = "acceptance_drop"
_FINDING_KEYS = ("kind", "symptoms", "message", "case", "cases")
_ADVICE = "Give the report.json of an earlier gate, run or fuzz."


@dataclass(frozen=True, kw_only=True)
class PastSpec:
    entry: Json
    engine_version: str | None
    #: Of its suites and case files, by id. A search's cases do not come again.
    results: dict[str, Json] = field(default_factory=dict)
    findings: list[Json] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PastCell:
    id: str
    #: None for the report of a run or a search.
    coordinates: Coordinates | None
    setup: Json
    searched: bool
    specs: Mapping[str, PastSpec]

    def spec_for(self, step: Step) -> PastSpec | None:
        named = [past for past in self.specs.values() if past.entry.get("name") == step.name]
        same = named or [
            past for label, past in self.specs.items() if parse_spec(label) == parse_spec(step.spec)
        ]
        if not self.searched:
            return same[0] if same else None
        # A search varies k and the like.
        kin = [past for label, past in self.specs.items() if parse_spec(label).method == step.method]
        findings = [finding for past in kin for finding in past.findings]
        return PastSpec(entry={}, engine_version=None, findings=findings) if kin else None


def load_baseline(path: Path) -> list[PastCell]:
    file = path / "report.json" if is_folder(path) else path
    try:
        document = json.loads(read_text(file, BASELINE), object_hook=_without_outputs)
    except RecursionError:
        raise UsageError(f"{file}: {TOO_DEEP} {_ADVICE}") from None
    except ValueError as error:
        raise UsageError(f"{file}: This is not JSON ({error}). {_ADVICE}") from None
    schema = document.get("schema") if isinstance(document, dict) else None
    if type(schema) is int and schema != SCHEMA:
        raise UsageError(
            f"{file} has the schema {schema}, and this release reads {SCHEMA}. Upgrade specparity."
        )
    problem = f"{file}: This is not a whole report of an engine's results"
    if damage := find_damage(document):
        raise UsageError(f"{problem}: {damage}. {_ADVICE}")
    # These parts go into the next report.
    if refusal := beyond_limits([document["findings"], document.get("unchecked"), document["specs"]]):
        raise UsageError(f"{file}: {refusal} {_ADVICE}")
    try:
        cells = list(read_cells(document))
    except UsageError as error:
        raise UsageError(f"{problem}: {str(error).removeprefix('--')} {_ADVICE}") from None
    searches = (past.entry.get("search") for cell in cells for past in cell.specs.values())
    if not (document["results"] or document.get("search") or any(searches)):
        raise UsageError(f"{file}: The report has no results. {_ADVICE}")
    return cells


def _without_outputs(item: Json) -> Json:
    """A result's tokens are nearly all of a large report, and a gate reads only its counts."""
    if "verdict" in item and "plain" in item and isinstance(side := item.get("speculative"), dict):
        item["plain"] = None
        item["speculative"] = {key: side[key] for key in ("drafted", "accepted") if key in side}
    return item


def read_cells(document: Json) -> Iterator[PastCell]:
    gated = "cells" in document
    searched = not gated and bool(document.get("search"))
    # A finding that was not shown to be gone is still known.
    findings = [*document["findings"], *document.get("unchecked", ())]
    if not gated and not searched:
        findings = [own for finding in findings for own in _for_each_model(finding, document["results"])]
    groups: dict[object, dict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
    for part, items in (
        ("specs", document["specs"]),
        ("results", document["results"]),
        ("findings", findings),
    ):
        for item in items:
            groups[item["cell"] if gated else item.get("model")][part].append(item)
    if gated:
        for cell in document["cells"]:
            where, setup = (
                Coordinates(**{a: cell["coordinates"][a] for a in Coordinates._fields}),
                cell["setup"],
            )
            specs = _specs({**groups[cell["id"]], "specs": cell["specs"]}, setup or {}, searched=False)
            yield PastCell(id=cell["id"], coordinates=where, setup=setup or {}, searched=False, specs=specs)
        return
    for model, group in groups.items():
        setup = {**document["setup"], "model": model or document["setup"]["model"]}
        name = " / ".join(filter(None, (setup["backend"], setup["model"], setup["dtype"])))
        specs = _specs(group, setup, searched=searched)
        yield PastCell(id=name, coordinates=None, setup=setup, searched=searched, specs=specs)


def _for_each_model(finding: Json, results: Sequence[Json]) -> list[Json]:
    """A run of `tiny:all` reports a named cause once, for all its models and specs."""
    if not (finding.get("model") and finding.get("cause") and finding["cases"]):
        return [finding]
    cases: dict[tuple[str, str], list[str]] = defaultdict(list)
    for result in results:
        if result["verdict"] == finding["kind"] and result["case"] in finding["cases"]:
            cases[result["model"], result["spec"]].append(result["case"])
    smallest = finding["case"] or {}
    return [
        finding
        | {"model": model, "spec": spec, "cases": ids}
        | {"case": smallest if smallest.get("id") in ids else None}
        for (model, spec), ids in cases.items()
    ]


def _specs(group: Mapping[str, Sequence[Json]], setup: Json, *, searched: bool) -> dict[str, PastSpec]:
    version = setup.get("engine_version")
    specs: dict[str, PastSpec] = defaultdict(lambda: PastSpec(entry={}, engine_version=version))
    specs.update(
        {entry["spec"]: PastSpec(entry=entry, engine_version=version) for entry in group.get("specs", ())}
    )
    for result in group.get("results", ()):
        if not searched and result.get("source") != "fuzz":
            counts = {key: result["speculative"][key] for key in ("drafted", "accepted")}
            specs[result["spec"]].results[result["case"]] = {"outcome": result["outcome"], **counts}
    for finding in group.get("findings", ()):
        if finding["kind"] != ACCEPTANCE_DROP:
            past = specs[finding["spec"]]
            known = {key: finding[key] for key in _FINDING_KEYS} | {"cause": finding.get("cause", "")}
            past.findings.append(known | {"found_with": _found_with(finding, past)})
    for label in specs:
        parse_spec(label)
    return dict(specs)


def _found_with(finding: Json, past: PastSpec) -> Json:
    """An unchecked finding brings its own, since the report that hands it on ran with other settings."""
    if "found_with" in finding:
        return dict(finding["found_with"])
    settings: Json = {key: past.entry[key] for key in ("max_tokens", "min_acceptance") if key in past.entry}
    settings |= {"rerun_dtype": finding["rerun_dtype"]} if finding.get("rerun_dtype") else {}
    return settings if finding["cases"] else settings | {"cases": list(past.results)}


def counterparts(cell: Cell, setup: Json | None, baseline: Sequence[PastCell]) -> list[PastCell]:
    """One cell of a gate, or the runs and searches that had its specs. `setup` is what it really used."""
    alike = [past for past in baseline if _is_alike(past, cell, setup or {})]
    named = [past for past in alike if past.coordinates == cell.coordinates]
    runs = [past for past in alike if past.coordinates is None and any(map(past.spec_for, cell.steps))]
    return named[-1:] or runs or alike[-1:]


def past_spec(step: Step, cells: Sequence[PastCell]) -> PastSpec | None:
    """The last run that had this spec, with what the searches found besides."""
    runs = [spec for cell in cells if not cell.searched and (spec := cell.spec_for(step))]
    specs = [*runs[-1:], *(spec for cell in cells if cell.searched and (spec := cell.spec_for(step)))]
    findings = [finding for spec in specs for finding in spec.findings]
    return replace(specs[0], findings=findings) if specs else None


def _is_alike(past: PastCell, cell: Cell, setup: Json) -> bool:
    if past.coordinates is not None:
        return past.coordinates._replace(engine=None) == cell.coordinates._replace(engine=None)
    if cell.config is None or cell.bundle is not None:
        return False
    model = setup.get("model") or cell.config.setup.model
    options: Mapping[str, Any] = shown_options(cell.config.setup.options) if cell.coordinates.options else {}
    return (
        past.setup["backend"] == cell.coordinates.backend
        and _is_same_model(past.setup["model"] or "", model, cell.folder)
        # A run whose results were all cached, or refused, may not know its dtype.
        and (past.setup["dtype"] == setup.get("dtype") or None in (past.setup["dtype"], setup.get("dtype")))
        and all(past.setup["settings"].get(name) == value for name, value in options.items())
    )


def _is_same_model(theirs: str, ours: str, folder: Path) -> bool:
    """A run does not say where it was started, so its path is tried from here and from the gate's folder."""
    return theirs == ours or (folder / ours).resolve() in (
        Path(theirs).resolve(),
        (folder / theirs).resolve(),
    )

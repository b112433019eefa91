"""One shape for the documents of all commands: a run is a gate with a cell for each model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from specparity.judging.outcomes import combine
from specparity.judging.verdicts import Outcome

Json = Mapping[str, Any]
#: The order in which a reader wants them.
WORST_FIRST = ("fail", "inconclusive", "skipped", "pass")
#: Results that are shown as one text, and not token by token.
TEXT_ONLY_VERDICTS = ("identical", "consistent")
_STATUSES = ("new", None, "known", "waived")


@dataclass(eq=False)
class Cell:
    name: str
    setup: Json
    notes: list[str] = field(default_factory=list)

    @property
    def engine(self) -> str:
        return " ".join(filter(None, (self.setup.get("backend"), self.setup.get("engine_version"))))


@dataclass(eq=False)
class Entry:
    """One spec in one cell."""

    cell: Cell
    #: The spec's own object in the document.
    spec: Json
    results: list[Json] = field(default_factory=list)
    findings: list["Found"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.spec.get("name") or self.spec.get("spec") or "outputs"

    @property
    def path(self) -> str:
        return f"{self.cell.name} / {self.name}"

    @cached_property
    def outcome(self) -> str:
        if "outcome" in self.spec:
            return str(self.spec["outcome"])
        if any(not found.excuse for found in self.findings):
            return Outcome.FAIL.value
        return combine({Outcome(result["outcome"]) for result in self.results}).value

    @property
    def doubts(self) -> list[str]:
        """What was not tested, or could not be told."""
        gaps = self.spec.get("gaps") or ()
        told = {gap["message"] for gap in gaps}
        notes = [note for note in self.spec.get("notes") or () if note not in told]
        if not gaps:
            unsettled = (
                result for result in self.results if result["outcome"] in ("inconclusive", "skipped")
            )
            reasons = Counter((result["verdict"], result["message"]) for result in unsettled)
            notes += [f"{count} {verdict}: {why}" for (verdict, why), count in reasons.most_common(3)]
        return [gap["message"] + " (allowed)" * bool(gap.get("allowed")) for gap in gaps] + notes

    @property
    def tally(self) -> str:
        """Such as "1 new finding; 7 identical, 1 overrun"."""
        statuses = Counter(found.status for found in self.findings if found.status)
        findings = ", ".join(counted(count, f"{status} finding") for status, count in statuses.items())
        checks = ", ".join(found.finding["kind"] for found in self.findings if not found.results)
        return "; ".join(filter(None, (findings or checks, verdict_counts(self.results))))

    @property
    def rate(self) -> float | None:
        return rate_of(self.spec)

    @property
    def baseline_rate(self) -> float | None:
        return rate_of(self.spec.get("baseline") or {})


@dataclass(eq=False)
class Found:
    finding: Json
    entry: Entry
    #: The smallest case first. Empty for a check of a whole spec.
    results: list[Json]

    @property
    def status(self) -> str | None:
        return self.finding.get("status")

    @property
    def excuse(self) -> str | None:
        """Why it does not fail a gate."""
        if self.status == "waived":
            waiver = self.finding.get("waiver") or {}
            until = f" until {waiver['expires']}" if waiver.get("expires") else ""
            return f"Waived{until}: {waiver.get('reason')}"
        return "Known: the baseline has it too." if self.status == "known" else None


class Overview:
    def __init__(self, document: Json) -> None:
        self.document = document
        self.outcome: str = document["outcome"]
        self.gate: Json = document.get("gate") or {}
        self._cells: dict[str | None, Cell] = {}
        self._entries: dict[tuple[Cell, str | None], Entry] = {}
        self.entries: list[Entry] = []
        for cell in document.get("cells") or ():
            self._cells[cell["id"]] = Cell(cell["id"], cell.get("setup") or {}, cell.get("notes") or [])
            for spec in cell["specs"] or [{"outcome": cell["outcome"]}]:
                self._add(self._cells[cell["id"]], spec)
        for spec in document.get("specs") or ():
            self._add(self._cell_of(spec), spec)
        failing: dict[tuple[Entry, str | None, str | None], list[Json]] = defaultdict(list)
        for result in document["results"]:
            entry = self._entry_of(result)
            entry.results.append(result)
            if result["outcome"] == Outcome.FAIL:
                failing[entry, result.get("source"), result["case"]].append(result)
        self.findings: list[Found] = []
        for finding in sorted(document["findings"], key=lambda item: _STATUSES.index(item.get("status"))):
            entry = self._entry_of(finding)
            keys = [(entry, finding.get("source"), id_) for id_ in dict.fromkeys(finding["cases"] or [None])]
            shown = [
                result for key in keys for result in failing[key] if result["verdict"] == finding["kind"]
            ]
            self.findings.append(Found(finding, entry, shown))
            entry.findings.append(self.findings[-1])

    @property
    def cells(self) -> list[Cell]:
        return list(self._cells.values())

    @property
    def subject(self) -> str:
        """What was tested, in a few words."""
        if not self.gate:
            return _describe(self.document.get("setup") or {})
        against = f" against {self.gate['baseline']}" if self.gate.get("baseline") else ""
        part = f", {self.gate['part']}" if self.gate.get("part") else ""
        return f"{self.gate.get('file')}{against}{part}"

    @property
    def summary(self) -> str:
        if self.gate.get("summary"):
            return str(self.gate["summary"])
        findings = counted(len(self.findings), "finding") if self.findings else "No findings"
        if (search := self.document.get("search")) and search.get("verdicts"):
            total = counted(sum(search["verdicts"].values()), "case")
            return f"{findings} in {total} ({len(self.document['results']):,} listed)."
        return f"{findings}; {verdict_counts(self.document['results']) or 'no results'}."

    def title(self, entry: Entry) -> str:
        """A run on one model need not repeat its name."""
        return entry.path if self.gate or len(self._cells) > 1 else entry.name

    def lists(self) -> Iterator[tuple[str, list[tuple[str, str]]]]:
        """The lists beside the findings: a heading, then what each item is and what to know of it."""
        entries = sorted(self.entries, key=lambda entry: WORST_FIRST.index(entry.outcome))
        doubts = [(self.title(entry), doubt) for entry in entries for doubt in entry.doubts]
        lists = {
            "Gaps and notes": doubts + [(cell.name, note) for cell in self.cells for note in cell.notes],
            "Fixed since the baseline": [(_lead(item), item["message"]) for item in self._listed("fixed")],
            "In the baseline, and not checked": [
                (_lead(item), item["why"]) for item in self._listed("unchecked")
            ],
            "Stale waivers": [
                (f"{item['key']}, {item['why']}", item["reason"]) for item in self._listed("stale_waivers")
            ],
        }
        return ((heading, items) for heading, items in lists.items() if items)

    def _listed(self, key: str) -> list[Json]:
        return self.document.get(key) or []

    def _cell_of(self, item: Json) -> Cell:
        key = item.get("cell") or item.get("model")
        if key not in self._cells:
            setup = {**(self.document.get("setup") or {}), **({"model": key} if key else {})}
            self._cells[key] = Cell(key or setup.get("model") or setup.get("backend") or "specparity", setup)
        return self._cells[key]

    def _entry_of(self, item: Json) -> Entry:
        cell = self._cell_of(item)
        return self._entries.get((cell, item["spec"])) or self._add(cell, {"spec": item["spec"]})

    def _add(self, cell: Cell, spec: Json) -> Entry:
        self.entries.append(Entry(cell, spec))
        return self._entries.setdefault((cell, spec.get("spec")), self.entries[-1])


def rate_of(counts: Json) -> float | None:
    known = counts.get("drafted") and counts.get("accepted") is not None
    return counts["accepted"] / counts["drafted"] if known else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def verdict_counts(results: list[Json]) -> str:
    counts = Counter(result["verdict"] for result in results)
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common())


def _describe(setup: Json) -> str:
    parts = (Cell("", setup).engine, setup.get("model"), setup.get("dtype"), setup.get("device"))
    return ", ".join(filter(None, parts))


def _lead(item: Json) -> str:
    where = " / ".join(filter(None, (item.get("cell"), item.get("spec"))))
    return f"{item['kind']} in {where}"

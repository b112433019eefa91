"""The doctor's answer, as JSON and as text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from specparity.backends import Spec
from specparity.doctor.diagnose import Doctor
from specparity.doctor.entries import Checked, Entry, Problem, Unchecked, counted
from specparity.judging.verdicts import Outcome
from specparity.reporting.escaping import one_line
from specparity.reporting.report import SCHEMA
from specparity.reporting.terminal import STYLES

_STYLES = {
    "ok": "green",
    "not checked": "yellow",
    "note": "cyan",
    "warning": "bold yellow",
    "error": "bold red",
}
_INDENT = max(map(len, _STYLES)) + 2


@dataclass(frozen=True)
class Examination:
    target: str
    #: By spec. Under None is what concerns the model itself.
    entries: Mapping[str | None, Sequence[Entry]]

    @property
    def outcome(self) -> Outcome:
        entries = [entry for _, entry in self._all()]
        if any(_label(entry) == "error" for entry in entries):
            return Outcome.FAIL
        blind = any(isinstance(entry, Unchecked) and entry.decisive for entry in entries)
        return Outcome.INCONCLUSIVE if blind or "ok" not in map(_label, entries) else Outcome.PASS

    def to_dict(self) -> dict[str, Any]:
        problems = [(spec, entry) for spec, entry in self._all() if isinstance(entry, Problem)]
        return {
            "schema": SCHEMA,
            "outcome": self.outcome.value,
            "findings": [_finding(spec, problem) for spec, problem in problems if problem.severity != "note"],
            "notes": [_finding(spec, problem) for spec, problem in problems if problem.severity == "note"],
            **{
                key: [{"spec": spec, "message": e.message} for spec, e in self._all() if isinstance(e, kind)]
                for key, kind in (("checked", Checked), ("unchecked", Unchecked))
            },
        }

    def render(self) -> Text:
        blocks = [
            Text("\n").join([Text(one_line(spec or self.target), "bold"), *map(_render_entry, entries)])
            for spec, entries in self.entries.items()
        ]
        labels = [_label(entry) for _, entry in self._all()]
        counts = [counted(labels.count(label), label) for label in ("error", "warning") if label in labels]
        counts += [f"{labels.count(label)} {label}" for label in ("ok", "not checked") if label in labels]
        outcome = (self.outcome.upper(), f"bold {STYLES[self.outcome]}")
        return Text("\n\n").join([*blocks, Text.assemble(outcome, f": {', '.join(counts)}")])

    def _all(self) -> Iterator[tuple[str | None, Entry]]:
        return ((spec, entry) for spec, entries in self.entries.items() for entry in entries)


def examine(model: str, specs: Mapping[str, Spec], options: Mapping[str, Any]) -> Examination:
    doctor = Doctor(model, options)
    own = [*doctor.target.weights.entries, *(() if specs else doctor.examine(Spec()))]
    by_spec = [(label, doctor.examine(spec)) for label, spec in specs.items()]
    return Examination(doctor.target.name, dict([(None, own), *by_spec]))


def _finding(spec: str | None, problem: Problem) -> dict[str, Any]:
    return {
        "kind": problem.kind,
        "severity": problem.severity,
        "symptoms": [],
        "message": f"{problem.message} {problem.advice}",
        "advice": problem.advice,
        "spec": spec,
        "case": None,
        "bundle": None,
    }


def _label(entry: Entry) -> str:
    if isinstance(entry, Problem):
        return entry.severity
    return "ok" if isinstance(entry, Checked) else "not checked"


def _render_entry(entry: Entry) -> Text:
    label = (f"  {_label(entry):<{_INDENT}}", _STYLES[_label(entry)])
    if not isinstance(entry, Problem):
        return Text.assemble(label, one_line(entry.message))
    advice = f"\n  {'':<{_INDENT}}{one_line(entry.advice)}"
    return Text.assemble(label, (f"{entry.kind}: ", "bold"), one_line(entry.message), advice)

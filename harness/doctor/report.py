"""The doctor's answer, as JSON and as text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from specparity.backends import Spec
from specparity.doctor.diagnose import Doctor
from specparity.doctor.model import ModelFiles, section
from specparity.doctor.remarks import Checked, Problem, ReadAs, Remark, Unchecked
from specparity.judging.verdicts import Outcome
from specparity.reporting.escaping import one_line
from specparity.reporting.report import SCHEMA
from specparity.reporting.terminal import STYLES
from specparity.reporting.wording import counted

_STYLES = {
    "read": "dim",
    "ok": "green",
    "not checked": "yellow",
    "note": "cyan",
    "warning": "bold yellow",
    "error": "bold red",
}
_NEXT = {
    Outcome.PASS: "The files show no error. To measure the drafter, use `specparity run`.",
    Outcome.FAIL: "Each error above says what to do.",
    Outcome.INCONCLUSIVE: "What could not be checked decides whether the drafter works.",
}
_INDENT = max(map(len, _STYLES)) + 2


@dataclass(frozen=True)
class Examination:
    target: str
    #: By spec. Under None is what concerns the model itself.
    remarks: Mapping[str | None, Sequence[Remark]]

    @property
    def outcome(self) -> Outcome:
        remarks = [remark for _, remark in self._all()]
        if any(_label(remark) == "error" for remark in remarks):
            return Outcome.FAIL
        blind = any(isinstance(remark, Unchecked) and remark.decisive for remark in remarks)
        return Outcome.INCONCLUSIVE if blind or "ok" not in map(_label, remarks) else Outcome.PASS

    def to_dict(self) -> dict[str, Any]:
        problems = [(spec, remark) for spec, remark in self._all() if isinstance(remark, Problem)]
        return {
            "schema": SCHEMA,
            "outcome": self.outcome.value,
            "findings": [_finding(spec, problem) for spec, problem in problems if problem.severity != "note"],
            "notes": [_finding(spec, problem) for spec, problem in problems if problem.severity == "note"],
            **{
                key: [{"spec": spec, "message": e.message} for spec, e in self._all() if isinstance(e, kind)]
                for key, kind in (("read", ReadAs), ("checked", Checked), ("unchecked", Unchecked))
            },
        }

    def render(self) -> Text:
        blocks = [
            Text("\n").join([Text(one_line(spec or self.target), "bold"), *map(_render_remark, remarks)])
            for spec, remarks in self.remarks.items()
        ]
        labels = [_label(remark) for _, remark in self._all()]
        counts = [counted(labels.count(label), label) for label in ("error", "warning") if label in labels]
        counts += [f"{labels.count(label)} {label}" for label in ("ok", "not checked") if label in labels]
        outcome = (self.outcome.upper(), f"bold {STYLES[self.outcome]}")
        return Text("\n\n").join(
            [*blocks, Text.assemble(outcome, f": {', '.join(counts)}. {_NEXT[self.outcome]}")]
        )

    def _all(self) -> Iterator[tuple[str | None, Remark]]:
        return ((spec, remark) for spec, remarks in self.remarks.items() for remark in remarks)


def examine(model: str, specs: Mapping[str, Spec], options: Mapping[str, Any]) -> Examination:
    doctor = Doctor(model, options)
    own = [
        ReadAs(_describe(doctor.target)),
        *doctor.target.weights.remarks,
        *(() if specs else doctor.examine(Spec())),
    ]
    by_spec = [(label, doctor.examine(spec)) for label, spec in specs.items()]
    return Examination(doctor.target.name, dict([(None, own), *by_spec]))


def _describe(target: ModelFiles) -> str:
    scheme = section(target.settings, "quantization_config").get("quant_method")
    facts = (
        target.config.get("model_type"),
        target.depth and counted(target.depth, "layer"),
        target.width and f"hidden size {target.width}",
        scheme and f"quantised with {scheme}",
    )
    return (
        f"{target.name} as the target ({', '.join(str(fact) for fact in facts if fact) or 'no config.json'})."
    )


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


def _label(remark: Remark) -> str:
    if isinstance(remark, Problem):
        return remark.severity
    return {ReadAs: "read", Checked: "ok", Unchecked: "not checked"}[type(remark)]


def _render_remark(remark: Remark) -> Text:
    label = (f"  {_label(remark):<{_INDENT}}", _STYLES[_label(remark)])
    if not isinstance(remark, Problem):
        return Text.assemble(label, one_line(remark.message))
    advice = f"\n  {'':<{_INDENT}}{one_line(remark.advice)}"
    return Text.assemble(label, (f"{remark.kind}: ", "bold"), one_line(remark.message), advice)

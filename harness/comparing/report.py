"""What a comparison found, as text and as JSON."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.text import Text

from specparity.judging.acceptance import Comparison
from specparity.judging.acceptance.intervals import TAIL
from specparity.judging.verdicts import Outcome
from specparity.reporting.escaping import one_line
from specparity.reporting.report import SCHEMA, Finding
from specparity.reporting.terminal import STYLES, render_finding
from specparity.reporting.wording import counted


class ComparisonRow(NamedTuple):
    spec: str
    temperature: float
    #: Those that both sides answered and counted.
    requests: int
    comparison: Comparison

    def to_dict(self) -> dict[str, Any]:
        return {
            "spec": self.spec,
            "temperature": self.temperature,
            "requests": self.requests,
            **self.comparison.to_dict(),
            "baseline": self.comparison.baseline.to_dict() if self.requests else None,
            "candidate": self.comparison.candidate.to_dict() if self.requests else None,
        }


@dataclass(frozen=True, kw_only=True)
class ComparisonReport:
    outcome: Outcome
    #: The baseline's value and the candidate's, by setting.
    differences: Mapping[str, tuple[Any, Any]]
    margin: float
    rows: tuple[ComparisonRow, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "outcome": self.outcome.value,
            "differences": {key: {"baseline": a, "candidate": b} for key, (a, b) in self.differences.items()},
            "margin": self.margin,
            "false_alarm_rate": TAIL,
            "comparisons": [row.to_dict() for row in self.rows],
            "findings": [finding.to_dict() for finding in self.findings],
            "notes": list(self.notes),
        }

    def render(self) -> Text:
        several = len({row.spec for row in self.rows}) > 1
        blocks: list[Iterable[Text]] = [self._differences(), *(_row_lines(row, several) for row in self.rows)]
        blocks += [[render_finding(finding)] for finding in self.findings]
        verdict = Text.assemble((self.outcome.upper(), f"bold {STYLES[self.outcome]}"), self._conclusion())
        blocks.append([*(Text(one_line(note), "yellow") for note in self.notes), verdict])
        return Text("\n\n").join(Text("\n").join(block) for block in blocks)

    def _conclusion(self) -> str:
        if self.outcome is Outcome.FAIL:
            findings = counted(len(self.findings), "finding")
            return f": {findings}. Equal setups fail at most {TAIL:.1%} of comparisons."
        drop = f"a drop in acceptance of over {100 * self.margin:g}% of the baseline's rate"
        return (
            f": {drop} is {'ruled out' if self.outcome is Outcome.PASS else 'neither shown nor ruled out'}."
        )

    def _differences(self) -> Iterator[Text]:
        yield Text("Baseline -> candidate" + ("" if self.differences else ": nothing differs"), "bold")
        for key, values in self.differences.items():
            before, after = ("(not set)" if value is None else value for value in values)
            yield Text(one_line(f"  {key}: {before} -> {after}"))


def _row_lines(row: ComparisonRow, name_spec: bool) -> Iterator[Text]:
    found = row.comparison
    yield Text.assemble(
        (f"Temperature {row.temperature:g}" + (f" with {one_line(row.spec)}" if name_spec else ""), "bold"),
        ": ",
        (found.outcome.value, STYLES[found.outcome]),
        f", {counted(row.requests, 'request')}",
    )
    if row.requests:
        for name, side in (("baseline", found.baseline), ("candidate", found.candidate)):
            yield Text(
                f"  {name:<10} {side}" + (f", {side.drafted:,} tokens drafted" if side.drafted else "")
            )
    # A regression is spelt out in its finding.
    if found.outcome is not Outcome.FAIL:
        yield Text(f"  {found.message}")
    yield from (Text(f"  {note}", "yellow") for note in found.notes)

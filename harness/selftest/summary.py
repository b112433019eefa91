"""What a selftest found, as figures, JSON and text."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

from rich.text import Text

from specparity.judging.verdicts import Outcome
from specparity.reporting.escaping import one_line
from specparity.reporting.report import SCHEMA
from specparity.reporting.terminal import STYLES
from specparity.selftest.clean import Clean
from specparity.selftest.planting import COMPARE, FLOAT32, SCREEN, Planted
from specparity.selftest.rivals import RIVALS

_NEEDS = {None: "", COMPARE: ", with compare", FLOAT32: ", run again in float32"}


@dataclass(kw_only=True)
class Summary:
    model: str
    dtype: str | None
    planted: list[Planted] = field(default_factory=list)
    clean: list[Clean] = field(default_factory=list)
    finished: bool = False

    @property
    def outcome(self) -> Outcome:
        """A false alarm is the judge's fault. A miss may be the suite's, so it only leaves a doubt."""
        if any(run.false_alarms for run in self.clean):
            return Outcome.FAIL
        doubt = any(not fault.caught_as for fault in self.planted) or any(run.undecided for run in self.clean)
        return Outcome.PASS if self.finished and not doubt else Outcome.INCONCLUSIVE

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "outcome": self.outcome.value,
            "finished": self.finished,
            "model": self.model,
            "dtype": self.dtype,
            "faults": [asdict(fault) for fault in self.planted],
            "clean": [asdict(run) for run in self.clean],
        }

    def render(self) -> Text:
        lines = [Text(one_line(", ".join(filter(None, (self.model, self.dtype)))), "bold")]
        if self.planted:
            lines += [Text(), *_fault_rows(self.planted), Text(), *map(Text, _caught_lines(self.planted))]
        if self.clean:
            lines += [Text(), *(Text(one_line(line)) for line in _clean_lines(self.clean))]
        alarms = sum(len(run.false_alarms) for run in self.clean)
        figures = list(_shares(self.planted))
        if self.clean:
            figures.append(f"{alarms} false alarms in {sum(run.cases for run in self.clean)} cases")
        if not self.finished:
            figures.append("it did not finish")
        outcome = (self.outcome.upper(), f"bold {STYLES[self.outcome]}")
        return Text("\n").join([*lines, Text(), Text.assemble(outcome, ": " + ", ".join(figures))])


def _shares(planted: Sequence[Planted]) -> Iterator[str]:
    faults = [bool(fault.caught_as) for fault in planted if not fault.is_poor_drafter]
    if faults:
        yield f"{sum(faults)} of {len(faults)} faults caught by the default run"
    if drafters := [bool(fault.caught_as) for fault in planted if fault.is_poor_drafter]:
        yield f"{sum(drafters)} of {len(drafters)} poor drafters by it or by `compare`"


def _fault_rows(planted: Sequence[Planted]) -> Iterator[Text]:
    width = max(18, *(len(fault.fault) for fault in planted)) + 1
    yield Text(f"{'family':<14}{'fault (* held out)':<{width}} tokens  caught as", "dim")
    for fault in planted:
        name = f"{fault.fault}*" if fault.held_out else fault.fault
        if fault.caught_as:
            result = Text(", ".join(fault.caught_as) + _NEEDS[fault.needed])
        else:
            result = Text("missed" if fault.fired else "missed: it never fired", "yellow")
        yield Text.assemble(f"{fault.family:<14}{name:<{width}}{fault.tokens:>7,}  ", result)


def _caught_lines(planted: Sequence[Planted]) -> Iterator[str]:
    if costs := [fault.tokens for fault in planted if fault.caught_as]:
        yield f"A catch took {median(costs):,.0f} tokens at the median, and {max(costs):,} at most."
    counts = (
        f"{name} {sum(name in fault.also_caught_by for fault in planted)}" for name in (SCREEN, *RIVALS)
    )
    yield f"On the same generations, other checks catch: {', '.join(counts)}."
    if failing := sum(fault.failing for fault in planted):
        located = sum(fault.located for fault in planted)
        yield f"The first wrong token is located exactly in {located} of {failing} failing cases."
    if named := [fault.right_family for fault in planted if fault.right_family is not None]:
        yield f"Where a likely family is named, it is the right one in {sum(named)} of {len(named)}."
    if stages := [fault.named_stage == fault.stage for fault in planted if fault.named_stage]:
        yield f"Where a stage is named, it is the right one in {sum(stages)} of {len(stages)}."


def _clean_lines(clean: Sequence[Clean]) -> Iterator[str]:
    counts = (f"{name} {sum(name in run.also_alarmed for run in clean)}" for name in RIVALS)
    own = sum(bool(run.false_alarms) for run in clean)
    yield f"Of {len(clean)} clean runs, specparity fails {own}; {', '.join(counts)}."
    for run in clean:
        where = f"{run.backend}, {run.spec}"
        yield from (f"  False alarm ({where}): {message}" for message in run.false_alarms)
        if run.undecided:
            yield f"  {run.undecided} cases are undecided ({where})."

"""What a run has exercised and what it has not, over all its specs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from specparity.judging.coverage import STANDARD
from specparity.reporting.schema import CoverageDoc, UntestedDoc, recast


def merge_coverage(by_spec: Iterable[tuple[str, CoverageDoc | None]]) -> CoverageDoc | None:
    """A trigger is tested if every spec has met it. A gap that only some specs have names them."""
    known = [(spec, coverage) for spec, coverage in by_spec if coverage]
    gaps: dict[UntestedDoc, list[str]] = defaultdict(list)
    for spec, coverage in known:
        for gap in coverage.not_tested:
            gaps[gap].append(spec)
    untested = {gap.trigger for gap in gaps}
    tested = dict.fromkeys(name for _, coverage in known for name in coverage.tested if name not in untested)
    named = [
        recast(UntestedDoc, gap, specs=tuple(dict.fromkeys(specs))) if len(specs) < len(known) else gap
        for gap, specs in gaps.items()
    ]
    return CoverageDoc(tested=list(tested), not_tested=named) if known else None


def describe_gaps(coverage: CoverageDoc) -> Iterator[tuple[str, str]]:
    """The triggers that share a reason, and that reason with the way to reach them."""
    groups: dict[tuple[str, str | None, tuple[str, ...]], list[str]] = defaultdict(list)
    for gap in coverage.not_tested:
        groups[gap.reason, gap.flag, gap.specs].append(gap.trigger)
    for (reason, flag, specs), triggers in groups.items():
        which = f" with {', '.join(specs)}" if specs else ""
        yield ", ".join(triggers) + which, f"{reason}; use {flag}" if flag else reason


def describe_gaps_briefly(coverage: CoverageDoc) -> Iterator[str]:
    """For a terminal: where there is a way to reach a trigger, that stands for the reason."""
    groups: dict[tuple[str | None, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for gap in coverage.not_tested:
        groups[gap.flag, "" if gap.flag else gap.reason, gap.specs].append(gap.trigger)
    further = []
    for (flag, reason, specs), triggers in groups.items():
        names = ", ".join(triggers) + (f" with {', '.join(specs)}" if specs else "")
        if flag in (STANDARD, None):
            yield f"{names} ({reason or f'use {flag}'})"
        else:
            further.append(f"{names} (use {flag})")
    if further:
        yield "; ".join(further)

"""The table for choosing a spec: one row for each, and the fastest only where the data can tell."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from rich.cells import cell_len
from rich.text import Text

from specparity.judging.verdicts import Outcome
from specparity.reporting.escaping import one_line
from specparity.reporting.schema import AcceptanceDoc, DecisionDoc, DecisionRow, SpecDoc
from specparity.reporting.wording import listed

COLUMNS = ("Spec", "Verdict", "Acceptance", "Mean accepted length", "Speed-up (95% interval)")
_PLAIN = DecisionRow(spec="plain decoding", outcome=Outcome.PASS, speedup=1.0, speedup_interval=(1.0, 1.0))
# Beyond this, nobody would collect the data, and the difference is too small to matter.
_MOST_DATA_FACTOR = 100
# A pasted config is longer, and would push its figures off the screen.
_WIDEST_NAME = 64
_NOT_TIMED = (
    "A speed-up needs the plain side to run, and cached results are not timed. To tell which spec is "
    "fastest, give --no-cache, or `cache = false` in a gate."
)
_TOO_FEW_TIMINGS = (
    "There are too few timings to tell which spec is fastest: cases that run as one batch give one. "
    "Give --cases of your own, in 4 or more batches, each with a `wave` number."
)
_BENCHMARKS = {
    "vllm": "`vllm bench serve`",
    "openai": "the server's own benchmark, such as `vllm bench serve`",
    "sglang": "`python -m sglang.bench_serving`",
    "tensorrt-llm": "`trtllm-bench`",
}


def decide(
    model: str | None,
    specs: Mapping[str, SpecDoc],
    with_findings: Collection[str],
    backend: str,
) -> DecisionDoc:
    """`specs` are one model's, by name. One that passes `with_findings`, as by a waiver, is never best."""
    rows = [_row(name, spec) for name, spec in specs.items()]
    sound = [row for row in rows if row.outcome is Outcome.PASS and row.spec not in with_findings]
    best, data_factor, message = _choice(sound)
    benchmark = _BENCHMARKS.get(backend, "the engine's own benchmark")
    timed = any(row.speedup for row in rows)
    return DecisionDoc(
        model=model,
        rows=rows,
        best=best,
        data_factor=data_factor,
        message=message,
        caveat=f"Speed-ups hold for these cases. For speed under load, use {benchmark}." if timed else None,
    )


def _row(name: str, spec: SpecDoc) -> DecisionRow:
    figures = spec.acceptance or AcceptanceDoc()
    return DecisionRow(
        spec=name,
        outcome=spec.outcome,
        acceptance=spec.rate if figures.rate is None else figures.rate,
        mean_length=figures.mean_length,
        speedup=figures.speedup,
        speedup_interval=figures.speedup_interval,
    )


def _choice(sound: Sequence[DecisionRow]) -> tuple[str | None, float | None, str]:
    """Plain decoding competes too: the fastest spec may be slower than none."""
    if not sound:
        return None, None, "No spec passed without a finding, so none is recommended."
    if not all(row.speedup for row in sound):
        return None, None, _NOT_TIMED
    if not all(row.speedup_interval for row in sound):
        return None, None, _TOO_FEW_TIMINGS
    first, *others = sorted([*sound, _PLAIN], key=lambda row: -(row.speedup or 0))
    factor, rival = max(((_data_needed(first, other), other) for other in others), key=lambda pair: pair[0])
    if factor < 1 and first is _PLAIN:
        return None, None, "On these cases, every spec that passed is slower than plain decoding."
    if factor < 1:
        return first.spec, None, f"Fastest of the specs that passed: {first.spec}, at {first.speedup:.2f}x."
    overlap = f"The data cannot tell whether {first.spec} is faster than {rival.spec}."
    if factor > _MOST_DATA_FACTOR:
        return None, None, f"{overlap} Even {_MOST_DATA_FACTOR} times as many cases might not."
    factor = math.floor(factor) + 1
    return None, factor, f"{overlap} That would take about {factor} times as many cases."


def _data_needed(faster: DecisionRow, slower: DecisionRow) -> float:
    """How many times the data it takes for their intervals to separate: they narrow with its square root."""
    assert faster.speedup and faster.speedup_interval  # noqa: PT018
    assert slower.speedup and slower.speedup_interval  # noqa: PT018
    reach = math.log(
        faster.speedup / faster.speedup_interval[0] * slower.speedup_interval[1] / slower.speedup
    )
    gap = math.log(faster.speedup / slower.speedup)
    return (reach / gap) ** 2 if gap else math.inf


def figures(row: DecisionRow) -> tuple[str, str, str]:
    """Under the last three of COLUMNS."""
    speed = "-" if row.speedup is None else f"{row.speedup:.2f}x"
    if row.speedup is not None:
        speed += (
            " ({:.2f} to {:.2f})".format(*row.speedup_interval)
            if row.speedup_interval
            else " (too few timings)"
        )
    return (
        "-" if row.acceptance is None else f"{row.acceptance:.1%}",
        "-" if row.mean_length is None else f"{row.mean_length:.2f}",
        speed,
    )


def grid(decisions: Sequence[DecisionDoc]) -> list[list[str]]:
    """Models by specs, under a heading. A cell has the verdict, the acceptance and the speed-up."""
    names = list(dict.fromkeys(row.spec for decision in decisions for row in decision.rows))
    lines = [["Model", *names, "Fastest"]]
    for decision in decisions:
        cells = {row.spec: _in_brief(row) for row in decision.rows}
        lines.append([decision.model or "", *(cells.get(name, "-") for name in names), decision.best or "-"])
    return lines


def _in_brief(row: DecisionRow) -> str:
    acceptance = "" if row.acceptance is None else f" {row.acceptance:.0%}"
    return f"{row.outcome.value}{acceptance}" + ("" if row.speedup is None else f" {row.speedup:.2f}x")


def remarks(decisions: Sequence[DecisionDoc]) -> list[str]:
    """What goes below the table. One spec alone leaves nothing to choose."""
    by_message: dict[str, list[str]] = {}
    for decision in decisions:
        if decision.rows[1:]:
            by_message.setdefault(decision.message, []).append(decision.model or "")
    lines = [
        message if len(models) == len(decisions) else f"{listed(models)}: {message}"
        for message, models in by_message.items()
    ]
    return lines + list(dict.fromkeys(filter(None, (decision.caveat for decision in decisions))))


def render_decisions(decisions: Sequence[DecisionDoc], styles: Mapping[Outcome, str]) -> Iterator[Text]:
    """Nothing where each model has one spec, whose figures have been shown."""
    if not any(decision.rows[1:] for decision in decisions):
        return
    if decisions[1:]:
        yield from _aligned(grid(decisions), styles)
        yield Text("Each cell has the verdict, the acceptance and the speed-up.", "dim")
    else:
        rows = [[row.spec, row.outcome.value, *figures(row)] for row in decisions[0].rows]
        yield from _aligned([COLUMNS, *rows], styles)
    yield from (Text(one_line(line)) for line in remarks(decisions))


def _aligned(table: Sequence[Sequence[str]], styles: Mapping[Outcome, str]) -> Iterator[Text]:
    """A name that is too wide gets a line to itself, since it must stay whole to be copied."""
    rows = [list(map(one_line, row)) for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    widths[0] = max(cell_len(row[0]) for row in rows if cell_len(row[0]) <= _WIDEST_NAME)
    colours = {outcome.value: style for outcome, style in styles.items()}
    for number, row in enumerate(rows):
        if cell_len(row[0]) > widths[0]:
            yield Text(row[0])
            row[0] = ""
        line = Text(style="" if number else "bold")
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            style = colours.get(cell.partition(" ")[0]) if number and column else None
            line.append(cell + " " * (width + 2 - cell_len(cell)), style)
        line.rstrip()
        yield line

"""Reads a gate file into its cells and its policy. Nothing here depends on the machine that runs them."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from specparity.backends.errors import UsageError, did_you_mean
from specparity.cases.limits import MOST_GATE_STEPS
from specparity.gate.cells import Cell, working_in
from specparity.gate.engine_table import ENGINE_KEYS, MATRIX_KEYS, EngineTable, read_engine, read_fraction
from specparity.gate.matrix import Floor, Matrix
from specparity.gate.paths import user_path
from specparity.gate.policy import Allowance, Waiver, read_allowances, read_waivers
from specparity.gate.regressions import bundle_cells
from specparity.gate.selector import CELL_AXES, Selector
from specparity.gate.table import Table, read_table
from specparity.judging.acceptance import DEFAULT_MARGIN

VERSION = 1
_SETTINGS = (
    "version",
    "baseline",
    "baseline_engine",
    "acceptance_margin",
    "bundles",
    "trust_bundles",
    "allow",
)
_TABLES = ("engines", "matrix", "exclude", "floor", "waive")
_ELSEWHERE = {
    **dict.fromkeys(_SETTINGS, "at the top of the file, before any [table]"),
    **dict.fromkeys(MATRIX_KEYS, "in [matrix], or in an engine's table"),
    **dict.fromkeys(ENGINE_KEYS, "in an engine's table, such as [engines.vllm]"),
}
# In a selector, `models` is a slip for `model`, and not a key that has strayed.
_ABOVE = {key: _ELSEWHERE[key] for key in _SETTINGS}


@dataclass(frozen=True, kw_only=True)
class Gate:
    top: Table
    engines: Mapping[str, EngineTable]
    cells: tuple[Cell, ...]
    baselines: tuple[Path, ...]
    baseline_engine: str | None
    acceptance_margin: float
    bundles: Path | None
    trust_bundles: bool
    allowances: tuple[Allowance, ...]
    waivers: tuple[Waiver, ...]

    @cached_property
    def comparisons(self) -> int:
        """How many acceptance rates the whole gate compares."""
        return sum(step.source == "cases" for cell in self.cells for step in cell.steps)

    def is_reference(self, cell: Cell) -> bool:
        return self.baseline_engine is not None and cell.coordinates.engine == self.baseline_engine


def baselines_in(file: str) -> list[Path]:
    """Known before the rest is checked, so that --out can be claimed first."""
    with contextlib.suppress(UsageError):
        top = read_table(str(user_path(file)))
        return [Path(top.file).absolute().parent / user_path(name) for name in top.texts("baseline")]
    return []


def load_gate(file: str) -> Gate:
    top = read_table(str(user_path(file)))
    _check_version(top)
    top.only((*_SETTINGS, *_TABLES), _ELSEWHERE)
    folder = Path(top.file).absolute().parent
    allowances, waivers = tuple(read_allowances(top, _ABOVE)), tuple(read_waivers(top, _ABOVE))
    with working_in(folder):
        engines = {engine.name: engine for engine in _engines(top)}
        cells = _cells(top, folder, list(engines.values()), allowances)
    margin, bundles = read_fraction(top, "acceptance_margin"), top.text("bundles")
    return Gate(
        top=top,
        engines=engines,
        cells=cells,
        baselines=tuple(folder / user_path(name) for name in top.texts("baseline")),
        baseline_engine=_baseline_engine(top, list(engines)),
        acceptance_margin=DEFAULT_MARGIN if margin is None else margin,
        bundles=folder / user_path(bundles) if bundles else None,
        trust_bundles=top.switch("trust_bundles"),
        allowances=allowances,
        waivers=waivers,
    )


def _check_version(top: Table) -> None:
    if "version" not in top:
        raise top.error(
            "version",
            f"Begin the file with `version = {VERSION}`. `specparity gate --init` writes an example.",
        )
    if (found := top.integer("version")) != VERSION:
        raise top.error("version", f"It is {found}, and this release reads {VERSION}. Upgrade specparity.")


def _engines(top: Table) -> Iterator[EngineTable]:
    matrix, engines = top.table("matrix"), top.table("engines")
    matrix.only(MATRIX_KEYS, _ELSEWHERE)
    if not engines.values:
        raise top.error("engines", "The gate has no engine. Add a table such as [engines.transformers].")
    for name in engines.values:
        own = engines.table(name)
        for key, value in own.values.items():
            if isinstance(value, dict) and key[:1].isdigit():
                raise own.error(key, f'A name with a dot goes in quotes: [engines."{name}.{key}"].')
        own.only((*ENGINE_KEYS, *MATRIX_KEYS), _ELSEWHERE)
        yield read_engine(name, own, matrix)


def _cells(
    top: Table, folder: Path, engines: Sequence[EngineTable], allowances: Sequence[Allowance]
) -> tuple[Cell, ...]:
    _check_size(top, engines)
    exclusions, floors = list(_exclusions(top)), list(_floors(top))
    matrix = Matrix(folder, exclusions, floors)
    cells = [cell for engine in engines for cell in matrix.cells(engine)]
    places = matrix.places
    for floor in floors:
        floor.selector.require_use(places)
    if (bundles := top.text("bundles")) is not None:
        with top.blaming("bundles"):
            replays = [(cell, cell.place(cell.steps[0])) for cell in bundle_cells(bundles, folder, engines)]
        cells += [cell for cell, place in replays if not any(rule.matches(place) for rule in exclusions)]
        places += [place for _, place in replays]
    for selector in (*exclusions, *(allowance.selector for allowance in allowances)):
        selector.require_use(places)
    if not cells:
        raise top.error("exclude", "It leaves no cell. Exclude less.")
    return tuple(cells)


def _check_size(top: Table, engines: Sequence[EngineTable]) -> None:
    axes = ((engine.models, engine.dtypes, engine.option_sets, engine.specs) for engine in engines)
    if (steps := sum(math.prod(len(axis) or 1 for axis in own) for own in axes)) > MOST_GATE_STEPS:
        raise top.error(
            "matrix",
            f"Engines, models, dtypes, option sets and specs make {steps:,} combinations, and the limit is "
            f"{MOST_GATE_STEPS:,}. Shorten the lists, or split the gate.",
        )


def _exclusions(top: Table) -> Iterator[Selector]:
    axes = (*CELL_AXES, "spec", "suite", "bundle")
    for table in top.tables("exclude"):
        table.only((*axes, "reason"), _ABOVE)
        table.text("reason")
        yield Selector.read(table, axes)


def _floors(top: Table) -> Iterator[Floor]:
    axes = (*CELL_AXES, "spec")
    for table in top.tables("floor"):
        table.only(("min_acceptance", *axes), _ABOVE)
        if (rate := read_fraction(table, "min_acceptance")) is None:
            raise table.error("min_acceptance", "A floor needs a rate, such as 0.25.")
        yield Floor(Selector.read(table, axes), rate)


def _baseline_engine(top: Table, engines: Sequence[str]) -> str | None:
    if (name := top.text("baseline_engine")) is None:
        return None
    if "baseline" in top:
        raise top.error("baseline_engine", "The gate has a `baseline` too. Keep one of them.")
    if name not in engines:
        advice = f"{did_you_mean(name, engines)} The engines are: {', '.join(engines)}."
        raise top.error("baseline_engine", f"There is no engine {name!r}.{advice}")
    if len(engines) == 1:
        raise top.error("baseline_engine", "It is the only engine. Add the candidate as another.")
    return name

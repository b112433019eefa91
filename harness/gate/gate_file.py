"""Reads a gate file into its cells and its policy. Nothing here depends on the machine that runs them."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from specparity.backends.errors import UsageError, did_you_mean
from specparity.cases.limits import MOST_GATE_STEPS
from specparity.gate.cells import Cell, working_in
from specparity.gate.engine_table import EngineKeys, EngineTable, MatrixKeys, read_engine
from specparity.gate.matrix import Floor, Matrix
from specparity.gate.paths import user_path
from specparity.gate.policy import Allowance, Waiver, read_allowances, read_waivers
from specparity.gate.regressions import bundle_cells
from specparity.gate.selector import CellAxes, Selector
from specparity.gate.table import Subtable, Subtables, Switch, Table, Text, Texts, Whole, read_table
from specparity.judging.acceptance import DEFAULT_MARGIN

VERSION = 1


class _TopKeys(msgspec.Struct, frozen=True):
    version: Whole = VERSION
    baseline: Texts = ()
    baseline_engine: Text | None = None
    acceptance_margin: Any = None
    bundles: Text | None = None
    trust_bundles: Switch = False
    allow_known_bugs: Switch = False
    allow: Any = None
    engines: Subtable = {}
    matrix: Subtable = {}
    exclude: Subtables = ()
    floor: Subtables = ()
    waive: Subtables = ()


class _ExcludeKeys(CellAxes, frozen=True):
    suite: Texts = ()
    bundle: Texts = ()
    reason: Text | None = None


class _FloorKeys(CellAxes, frozen=True):
    min_acceptance: Any = None


_SETTINGS = _TopKeys.__struct_fields__[: _TopKeys.__struct_fields__.index("engines")]
_ELSEWHERE = {
    **dict.fromkeys(_SETTINGS, "at the top of the file, before any [table]"),
    **dict.fromkeys(EngineKeys.__struct_fields__, "in an engine's table, such as [engines.vllm]"),
    **dict.fromkeys(MatrixKeys.__struct_fields__, "in [matrix], or in an engine's table"),
}
# In a selector, `models` is a slip for `model`, and not a key that has strayed.
_ABOVE = {key: _ELSEWHERE[key] for key in _SETTINGS}


@dataclass(frozen=True, kw_only=True)
class Gate:
    top: Table
    engines: Mapping[str, EngineTable]
    cells: tuple[Cell, ...]
    #: By their names in the file.
    baselines: Mapping[str, Path]
    baseline_engine: str | None
    acceptance_margin: float
    bundles: Path | None
    trust_bundles: bool
    allow_known_bugs: bool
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
        names = top.get("baseline", Texts) if "baseline" in top else ()
        return [Path(top.file).absolute().parent / user_path(name) for name in names]
    return []


def load_gate(file: str, *, allow_known_bugs: bool = False) -> Gate:
    top = read_table(str(user_path(file)))
    _check_version(top)
    keys = top.read(_TopKeys, _ELSEWHERE)
    folder = Path(top.file).absolute().parent
    allowances, waivers = tuple(read_allowances(top, _ABOVE)), tuple(read_waivers(top, _ABOVE))
    with working_in(folder):
        engines = {engine.name: engine for engine in _engines(top)}
        cells = _cells(top, keys.bundles, folder, list(engines.values()), allowances)
    margin = top.fraction("acceptance_margin")
    return Gate(
        top=top,
        engines=engines,
        cells=cells,
        baselines={name: folder / user_path(name) for name in keys.baseline},
        baseline_engine=_baseline_engine(top, keys.baseline_engine, list(engines)),
        acceptance_margin=DEFAULT_MARGIN if margin is None else margin,
        bundles=folder / user_path(keys.bundles) if keys.bundles else None,
        trust_bundles=keys.trust_bundles,
        allow_known_bugs=allow_known_bugs or keys.allow_known_bugs,
        allowances=allowances,
        waivers=waivers,
    )


def _check_version(top: Table) -> None:
    if "version" not in top:
        raise top.error(
            "version",
            f"Begin the file with `version = {VERSION}`. `specparity gate --init` writes an example.",
        )
    if (found := top.get("version", Whole)) != VERSION:
        raise top.error("version", f"It is {found}, and this release reads {VERSION}. Upgrade specparity.")


def _engines(top: Table) -> Iterator[EngineTable]:
    matrix, engines = top.table("matrix"), top.table("engines")
    matrix.read(MatrixKeys, _ELSEWHERE)
    if not engines.values:
        raise top.error("engines", "The gate has no engine. Add a table such as [engines.transformers].")
    for name in engines.values:
        own = engines.table(name)
        for key, value in own.values.items():
            if isinstance(value, dict) and key[:1].isdigit():
                raise own.error(key, f'A name with a dot goes in quotes: [engines."{name}.{key}"].')
        yield read_engine(name, own, matrix, _ELSEWHERE)


def _cells(
    top: Table,
    bundles: str | None,
    folder: Path,
    engines: Sequence[EngineTable],
    allowances: Sequence[Allowance],
) -> tuple[Cell, ...]:
    _check_size(top, engines)
    exclusions = [
        Selector.read(t, t.read(_ExcludeKeys, _ABOVE), "suite", "bundle") for t in top.tables("exclude")
    ]
    floors = [_floor(table) for table in top.tables("floor")]
    matrix = Matrix(folder, exclusions, floors)
    cells = [cell for engine in engines for cell in matrix.cells(engine)]
    places = matrix.places
    for floor in floors:
        floor.selector.require_use(places)
    if bundles is not None:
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


def _floor(table: Table) -> Floor:
    selector = Selector.read(table, table.read(_FloorKeys, _ABOVE))
    if (rate := table.fraction("min_acceptance")) is None:
        raise table.error("min_acceptance", "A floor needs a rate, such as 0.25.")
    return Floor(selector, rate)


def _baseline_engine(top: Table, name: str | None, engines: Sequence[str]) -> str | None:
    if name is None:
        return None
    if "baseline" in top:
        raise top.error("baseline_engine", "The gate has a `baseline` too. Keep one of them.")
    if name not in engines:
        advice = f"{did_you_mean(name, engines)} The engines are: {', '.join(engines)}."
        raise top.error("baseline_engine", f"There is no engine {name!r}.{advice}")
    if len(engines) == 1:
        raise top.error("baseline_engine", "It is the only engine. Add the candidate as another.")
    return name

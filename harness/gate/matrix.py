"""Multiplies an engine's axes out into cells."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from specparity.backends import fingerprint
from specparity.backends.parsing.client import require_parsers
from specparity.cases.selection import Selection, select
from specparity.cases.suites import FITTED, STANDARD, parts_of
from specparity.config import RunConfig, make_config
from specparity.gate.cells import Cell, GateStep
from specparity.gate.engine_table import EngineTable
from specparity.gate.selector import Place, Selector
from specparity.reporting.gate_schema import Coordinates
from specparity.reporting.parser_evidence import PARSERS

#: What an exclusion calls the search, in place of a suite.
FUZZ = "fuzz"


@dataclass(frozen=True)
class Floor:
    selector: Selector
    min_acceptance: float


def digest(*parts: object) -> str:
    return fingerprint.digest(json.dumps(parts, sort_keys=True, default=_spelt))[:16]


def _spelt(value: object) -> object:
    return msgspec.structs.astuple(value) if isinstance(value, Coordinates) else str(value)


def step_key(*parts: object) -> str:
    return digest(version("specparity"), *parts)


class Matrix:
    def __init__(self, folder: Path, exclusions: Sequence[Selector], floors: Sequence[Floor]) -> None:
        self._folder = folder
        self._exclusions = exclusions
        self._floors = floors
        self._selections: dict[object, tuple[Selection, str]] = {}
        #: All that was seen, the excluded too.
        self.places: list[Place] = []

    def cells(self, engine: EngineTable) -> Iterator[Cell]:
        if engine.keys.tests_parsers:
            yield from self._parsers_cell(engine)
        if not (engine.suites or engine.files or engine.keys.fuzz_budget or engine.keys.tests_parsers):
            raise engine.table.error(
                "", "It has no suites, no cases and no fuzz_budget. Give it one of them."
            )
        for model, dtype, options in product(engine.models, engine.dtypes, engine.option_sets):
            arguments = {**engine.arguments, "model": engine.models[model], "dtype": dtype}
            arguments |= {key: arguments[key] | own for key, own in engine.option_sets[options].items()}
            with engine.table.blaming(""):
                config = make_config(**arguments, specs=list(engine.specs.values()))
            where = Coordinates(
                engine=engine.name, backend=config.setup.backend, model=model, dtype=dtype, options=options
            )
            if steps := list(self._steps(engine, where, config)):
                yield self._cell(engine, where, arguments, steps)

    def _parsers_cell(self, engine: EngineTable) -> Iterator[Cell]:
        with engine.table.blaming(""):
            require_parsers(engine.arguments["backend"])
            config = make_config(**engine.arguments)
        where = Coordinates(engine=engine.name, backend=config.setup.backend, model="no model")
        if self._keeps({**where.place(), "spec": (PARSERS,)}, PARSERS):
            key = step_key(where, engine.arguments, engine.keys.tool_parsers, engine.keys.reasoning_parsers)
            step = GateStep(key=key, source="parsers", name=PARSERS, spec=PARSERS, method=PARSERS)
            keys = msgspec.structs.replace(engine.keys, gpus=0)
            yield Cell(coordinates=where, steps=(step,), folder=self._folder, config=config, keys=keys)

    def _steps(self, engine: EngineTable, where: Coordinates, config: RunConfig) -> Iterator[GateStep]:
        """Their keys come later, since they depend on each other."""
        for name, label in (engine.specs or {label: label for label in config.specs}).items():
            method = config.specs[label].method
            place = {**where.place(), "spec": (name, label, method)}
            step = GateStep(key="", source="cases", name=name, spec=label, method=method)
            floors = [floor for floor in self._floors if floor.selector.matches(place)]
            rate = floors[-1].min_acceptance if floors else engine.min_acceptance
            sources = (*parts_of(engine.suites), *engine.files)
            if kept := tuple(suite for suite in sources if self._keeps(place, *_names_of(suite, engine))):
                yield replace(step, suites=kept, min_acceptance=rate)
            if engine.keys.fuzz_budget and self._keeps(place, FUZZ):
                if rate and not kept:
                    raise (floors[-1].selector.table if floors else engine.table).error(
                        "",
                        f"{name} in {where} has a min_acceptance but only a search, which checks no floor. "
                        "Give it a suite or cases, or exempt it with a later [[floor]] of 0.",
                    )
                yield replace(step, source="fuzz", budget=engine.keys.fuzz_budget, seed=engine.keys.fuzz_seed)

    def _keeps(self, place: Place, *suite: str) -> bool:
        place = {**place, "suite": suite}
        self.places.append(place)
        return not any(exclusion.matches(place) for exclusion in self._exclusions)

    def _cell(
        self, engine: EngineTable, where: Coordinates, arguments: Mapping[str, Any], steps: Sequence[GateStep]
    ) -> Cell:
        # An excluded spec must not be built, nor have a say in what is pinned.
        labels = list(dict.fromkeys(step.spec for step in steps))
        used = {suite for step in steps for suite in step.suites}
        selection, content = self._selection(engine, used) if used else (None, "")
        return Cell(
            coordinates=where,
            steps=tuple(
                replace(step, key=step_key(where, arguments, labels, content, vars(step)))
                for step in sorted(steps, key=lambda step: step.source == "fuzz")
            ),
            folder=self._folder,
            config=make_config(**arguments, specs=labels),
            selection=selection,
            swept=where.model in engine.swept,
            keys=engine.keys,
        )

    def _selection(self, engine: EngineTable, used: set[str]) -> tuple[Selection, str]:
        """With a digest of its cases."""
        suites, files = (
            tuple(name for name in group if name in used) for group in (parts_of(engine.suites), engine.files)
        )
        brief = tuple(name for name in suites if name in FITTED and name not in engine.suites)
        if (key := (suites, files, brief)) not in self._selections:
            with engine.table.blaming("cases"):
                selection = replace(select(suites, files), brief=brief)
            self._selections[key] = (
                selection,
                digest([*(item.case.to_dict() for item in selection.cases), *brief]),
            )
        return self._selections[key]


def _names_of(suite: str, engine: EngineTable) -> tuple[str, ...]:
    """An exclusion may name a part of `standard`, or the whole."""
    return (suite,) if suite in (*engine.suites, *engine.files) else (suite, STANDARD)

"""Applies a command's options to a gate: which cells, which interpreters, which baseline."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from specparity.backends import UsageError
from specparity.backends.errors import did_you_mean
from specparity.backends.worker.client import find_python
from specparity.bundles.replaying import require_trust
from specparity.gate.assessment import Scope
from specparity.gate.baseline import load_baseline
from specparity.gate.cells import Cell, working_in
from specparity.gate.gate_file import Gate
from specparity.gate.paths import exists, user_path
from specparity.gate.selector import fits
from specparity.saving import BUNDLES

_LOOKS_LOCAL = ("./", "../", "/", "~")


def make_scope(
    gate: Gate,
    out: Path,
    *,
    baselines: Sequence[str] = (),
    patterns: Sequence[str] = (),
    shard: str | None = None,
    pythons: Sequence[str] = (),
) -> Scope:
    cells = _with_pythons(gate, pythons)
    parts = []
    if patterns:
        cells = _matching(gate, cells, patterns)
        parts.append(f"cells {', '.join(patterns)}")
    if shard is not None:
        index, count = _parse_shard(shard)
        groups = list(dict.fromkeys(_group(gate, cell) for cell in cells))[index - 1 :: count]
        cells = [cell for cell in cells if _group(gate, cell) in groups]
        parts.append(f"shard {index}/{count}")
    if baselines and gate.baseline_engine:
        raise UsageError("The gate has a `baseline_engine`. Leave that out, or --baseline.")
    paths = {name: user_path(name) for name in baselines} or gate.baselines
    if gate.bundles and (out.resolve() / BUNDLES).is_relative_to(gate.bundles.resolve()):
        raise gate.top.error("bundles", "The gate writes its own bundles there. Give another --out.")
    try:
        baseline = [past for path in paths.values() for past in load_baseline(path)]
    except UsageError as error:
        raise (
            UsageError(f"--baseline {error}") if baselines else gate.top.error("baseline", str(error))
        ) from None
    name = ", ".join(paths) or None
    return Scope(gate=gate, cells=cells, part=", ".join(parts) or None, baseline=baseline, baseline_name=name)


def check_machine(scope: Scope, *, runs_here: bool) -> None:
    """What a merge need not have: interpreters, models, and consent to the bundles' settings."""
    gate = scope.gate
    for cell in scope.cells:
        if cell.config is None:
            continue
        if cell.bundle:
            try:
                require_trust(cell.bundle, gate.trust_bundles)
            except UsageError as error:
                message = str(error).replace("give --trust", "set `trust_bundles = true`")
                raise gate.top.error("bundles", f"{cell.coordinates.bundle}: {message}") from None
        if not runs_here:
            continue
        engine, config = gate.engines[str(cell.coordinates.engine)].table, cell.config
        with working_in(cell.folder), engine.blaming("python"):
            find_python(config.setup.python)
        names = [("models", config.given.model), *(("specs", spec.model) for spec in config.specs.values())]
        for key, name in () if cell.bundle or config.setup.backend == "openai" else names:
            if name and name.startswith(_LOOKS_LOCAL) and not exists(cell.folder / user_path(name)):
                table = engine if key in engine else gate.top.table("matrix")
                raise table.error(key, f"There is no {name}. A relative path starts in {cell.folder}.")


def _group(gate: Gate, cell: Cell) -> object:
    """A cell needs its counterpart beside it."""
    return cell.coordinates.on_any_engine if gate.baseline_engine else cell.coordinates


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 1/4, not {text!r}.")
    return int(found[1]), int(found[2])


def _matching(gate: Gate, cells: Sequence[Cell], patterns: Sequence[str]) -> list[Cell]:
    groups = set()
    for pattern in patterns:
        found = [cell for cell in cells if fits(cell.id, pattern) or pattern == cell.coordinates.engine]
        if not found:
            advice = did_you_mean(pattern, [*gate.engines, *(cell.id for cell in cells)])
            raise UsageError(f"--cell {pattern}: no cell matches.{advice} --dry-run lists them.")
        groups |= {_group(gate, cell) for cell in found}
    return [cell for cell in cells if _group(gate, cell) in groups]


def _with_pythons(gate: Gate, settings: Sequence[str]) -> list[Cell]:
    pythons: dict[str, str] = {}
    for setting in settings:
        name, equals, path = setting.partition("=")
        if not equals and len(gate.engines) == 1:
            name, path = next(iter(gate.engines)), setting
        if name not in gate.engines or not path:
            forms = " or ".join(f"{engine}=PATH" for engine in gate.engines)
            raise UsageError(f"--python {setting}: name one of the gate's engines, as in {forms}.")
        here = user_path(path)
        python = str(here.absolute()) if exists(here) else path
        if pythons.setdefault(name, python) != python:
            raise UsageError(
                f"--python is given twice for the engine {name}, which has one interpreter. To compare two, "
                "give each an [engines.NAME] table, or run the gate once for each."
            )
    return [_with_python(cell, pythons.get(cell.coordinates.engine or "")) for cell in gate.cells]


def _with_python(cell: Cell, python: str | None) -> Cell:
    if python is None or (config := cell.config) is None:
        return cell
    setup, given = replace(config.setup, python=python), replace(config.given, python=python)
    return replace(cell, config=replace(config, setup=setup, given=given))

"""A folder of bundles, as cells: each bundle on each engine that has its backend."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from specparity.backends import UsageError
from specparity.bundles.loading import Bundle, load_bundle
from specparity.bundles.manifest import MANIFEST
from specparity.config import RunConfig, make_config
from specparity.gate.cells import Cell, GateStep
from specparity.gate.engine_table import EngineTable
from specparity.gate.matrix import step_key
from specparity.gate.paths import is_folder, user_path
from specparity.reporting.gate_schema import Coordinates
from specparity.reporting.schema import recast
from specparity.specs import format_spec


def bundle_cells(name: str, folder: Path, engines: Sequence[EngineTable]) -> Iterator[Cell]:
    configs = [make_config(**engine.arguments, specs=list(engine.specs.values())) for engine in engines]
    for label, path in _find(user_path(name)).items():
        bundle = load_bundle(path)
        cell = Cell(
            coordinates=Coordinates(engine=None, backend=bundle._setup.backend, bundle=label),
            steps=(),
            folder=folder,
            config=None,
        )
        own = [
            replace(
                cell,
                coordinates=recast(Coordinates, cell.coordinates, engine=engine.name),
                steps=(_step(bundle, label, engine),),
                config=config,
                bundle=_on_engine(bundle, config),
                keys=engine.keys,
            )
            for engine, config in zip(engines, configs, strict=True)
            if config.setup.backend == bundle._setup.backend
            if (config.setup.spec_url is None) == (bundle._setup.spec_url is None)
        ]
        yield from own or [replace(cell, steps=(_step(bundle, label, None),))]


def _find(folder: Path) -> dict[str, Path]:
    if not is_folder(folder):
        raise UsageError(f"There is no folder {folder}. Give one that holds bundles, or their zips.")
    roots = {path.parent for path in folder.rglob(MANIFEST)}
    found = {
        path.relative_to(folder): path
        for path in sorted({*roots, *folder.rglob("*.zip")})
        if not roots & set(path.parents)
    }
    visible = {
        name.as_posix().removesuffix(".zip") if name.parts else folder.resolve().name: path
        for name, path in found.items()
        if not any(part.startswith(".") for part in name.parts)
    }
    if not visible:
        raise UsageError(f"{folder} holds no bundle. Copy some there, or leave the key out.")
    return visible


def _step(bundle: Bundle, label: str, engine: EngineTable | None) -> GateStep:
    spec = format_spec(bundle._spec)
    content = (bundle.kind, bundle.message, [case.to_dict() for case in bundle.cases])
    key = step_key(label, content, engine and (engine.name, engine.arguments))
    return GateStep(key=key, source="bundle", name=spec, spec=spec, method=bundle._spec.method)


def _on_engine(bundle: Bundle, config: RunConfig) -> Bundle:
    """A bundle names the binary or the servers that it was found on. It is the gate's that are tested."""
    found, ours = bundle._setup, config.given
    setup = replace(
        found,
        options={**found.options, **ours.options},
        env={**found.env, **ours.env},
        plain_url=config.setup.plain_url,
        spec_url=config.setup.spec_url,
    )
    if "llama_server" not in ours.options:
        setup = replace(setup, options={k: v for k, v in setup.options.items() if k != "llama_server"})
    replaced = (
        *(f"engine option {name}:" for name in (*ours.options, "llama_server")),
        *(f"variable {name}:" for name in ours.env),
    )
    risks = tuple(risk for risk in bundle.needs_trust if not risk.startswith(replaced))
    return replace(bundle, _setup=setup, needs_trust=risks)

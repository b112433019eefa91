"""Reads one engine of a gate file. What its table leaves out comes from [matrix]."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specparity.backends.errors import UsageError, reject_misspelt_method
from specparity.backends.registry import find_backend
from specparity.cases import suites
from specparity.cases.files import load_cases
from specparity.cases.tiny.sweep import ALL, SWEEP, expand
from specparity.config import fraction, make_config, positive
from specparity.gate.paths import exists, is_folder
from specparity.gate.table import Table
from specparity.specs import parse_spec, spec_label

MATRIX_KEYS = (
    *("models", "specs", "dtypes", "option_sets", "suites", "cases", "options", "env"),
    *("max_tokens", "timeout", "strict", "cache", "min_acceptance", "fuzz_budget", "fuzz_seed"),
    *("screen", "drift", "float32"),
    *("gpus", "cpus", "resources"),
)
_SERVER_KEYS = ("plain_url", "spec_url", "launch")
ENGINE_KEYS = ("backend", "python", *_SERVER_KEYS)
_METHODS = ("ngram", "draft", "eagle", "mtp", "medusa", "suffix", "early_exit")

Settings = dict[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class EngineTable:
    name: str
    table: Table
    backend: str
    #: For `make_config`: those that all its cells share.
    arguments: Mapping[str, Any]
    #: Each by its name. None stands for the backend's default.
    models: Mapping[str | None, str | None]
    #: Those that `tiny:all` stands for, if it is among them.
    swept: tuple[str, ...]
    specs: Mapping[str, str]
    dtypes: tuple[str | None, ...]
    option_sets: Mapping[str | None, Settings]
    suites: tuple[str, ...]
    files: tuple[str, ...]
    min_acceptance: float | None
    fuzz_budget: float
    fuzz_seed: int
    gpus: int | None
    cpus: float
    resources: Mapping[str, float]


def read_engine(name: str, own: Table, matrix: Table) -> EngineTable:
    def of(key: str) -> Table:
        return own if key in own else matrix

    servers = {key: own.text(key) for key in _SERVER_KEYS if key in own}
    backend = own.text("backend") or ("openai" if servers else name)
    with own.blaming("backend"):
        find_backend(backend)
    # A running server has its own model, dtype and speculation.
    fixed = "spec_url" in own
    axis = (lambda key: own) if fixed else of
    shared, special = _settings(matrix), _settings(own)
    with of("max_tokens").blaming("max_tokens"):
        max_tokens = positive("It", of("max_tokens").values.get("max_tokens"), int)
    with of("timeout").blaming("timeout"):
        timeout = positive("It", of("timeout").values.get("timeout"), float)
    resources, cpus = of("resources").table("resources"), of("cpus").number("cpus")
    files = _files(of("cases"))
    return EngineTable(
        name=name,
        table=own,
        backend=backend,
        arguments={
            "backend": backend,
            "python": own.text("python"),
            **servers,
            **{key: shared[key] | special[key] for key in shared},
            "max_tokens": max_tokens,
            "timeout": timeout,
            "strict": of("strict").switch("strict"),
            **{key: of(key).switch(key) for key in ("screen", "drift")},
            **{key: of(key).switch(key, default=True) for key in ("cache", "float32")},
        },
        models=_models(axis("models")),
        swept=SWEEP if ALL in axis("models").items("models") else (),
        specs=_specs(axis("specs")),
        dtypes=_dtypes(axis("dtypes")),
        option_sets=_option_sets(axis("option_sets")),
        suites=_suites(of("suites"), has_files=bool(files)),
        files=files,
        min_acceptance=read_fraction(of("min_acceptance"), "min_acceptance"),
        fuzz_budget=of("fuzz_budget").number("fuzz_budget") or 0,
        fuzz_seed=of("fuzz_seed").integer("fuzz_seed") or 0,
        gpus=of("gpus").integer("gpus"),
        cpus=1 if cpus is None else cpus,
        resources={key: resources.number(key) or 0 for key in resources.values},
    )


def read_fraction(table: Table, key: str) -> float | None:
    with table.blaming(key):
        return fraction("It", table.values.get(key))


def _axis(table: Table, key: str) -> list[Any]:
    if key in table and not table.values[key]:
        raise table.error(key, "It is empty, so nothing would run. Leave it out for the default.")
    return table.items(key)


def _models(table: Table) -> dict[str | None, str | None]:
    if not _axis(table, "models"):
        return {None: None}
    if isinstance(table.values["models"], dict):
        named = table.table("models")
        return {name: named.text(name) for name in named.values}
    return {model: model for given in table.texts("models") for model in expand(given)}


def _specs(table: Table) -> dict[str, str]:
    given, value = _axis(table, "specs"), table.values.get("specs")
    names: list[str | None] = [None] * len(given)
    if isinstance(value, dict) and "method" not in value:
        names, given = list(value), list(value.values())
    if not all(isinstance(spec, str | dict) for spec in given):
        raise table.mistyped("specs", 'a list such as ["ngram", {method = "draft", k = 4}]')
    with table.blaming("specs"):
        labels = [spec_label(spec) for spec in given]
        for method in (parse_spec(label).method for label in labels):
            # An engine has names of its own, such as ngram-mod and deepseek_mtp.
            if method and not any(known in method.lower() for known in _METHODS):
                reject_misspelt_method(method, _METHODS)
    specs = {label: name or label for name, label in zip(names, labels, strict=True)}
    return {name: label for label, name in specs.items()}


def _dtypes(table: Table) -> tuple[str | None, ...]:
    given = table.texts("dtypes") if _axis(table, "dtypes") else [None]
    with table.blaming("dtypes"):
        return tuple(dict.fromkeys(make_config(dtype=dtype).setup.dtype for dtype in given))


def _option_sets(table: Table) -> dict[str | None, Settings]:
    if not _axis(table, "option_sets"):
        return {None: {"engine": {}, "env": {}}}
    sets = table.table("option_sets")
    return {
        name: {"engine": _options(sets.table(name), but="env"), "env": _env(sets.table(name))}
        for name in sets.values
    }


def _settings(table: Table) -> Settings:
    return {"engine": _options(table.table("options")), "env": _env(table)}


def _options(table: Table, but: str | None = None) -> dict[str, Any]:
    for key, value in table.values.items():
        try:
            json.dumps(value)
        except TypeError:
            raise table.error(key, "An engine takes no TOML date. Put it in quotes.") from None
    return {key.replace("-", "_"): value for key, value in table.values.items() if key != but}


def _env(table: Table) -> dict[str, str]:
    env = table.table("env")
    for key, value in env.values.items():
        if type(value) not in (str, int, float):
            raise env.mistyped(key, 'a string, such as "1"')
    return {key: str(value) for key, value in env.values.items()}


def _suites(table: Table, *, has_files: bool) -> tuple[str, ...]:
    if "suites" not in table:
        return () if has_files else (suites.DEFAULT_SUITE,)
    names = table.texts("suites")
    with table.blaming("suites"):
        return tuple(suites.expand(names))


def _files(table: Table) -> tuple[str, ...]:
    files = tuple(dict.fromkeys(table.texts("cases")))
    with table.blaming("cases"):
        for file in files:
            if exists(file) and not (Path(file).is_file() or is_folder(file)):
                raise UsageError(f"{file} is a pipe or a device, which a gate cannot read twice. Save it.")
            load_cases(file)
    return files

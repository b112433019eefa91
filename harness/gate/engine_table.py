"""Reads one engine of a gate file. What its table leaves out comes from [matrix]."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from specparity.backends.errors import UsageError, reject_misspelt_method
from specparity.backends.registry import find_backend
from specparity.cases import suites
from specparity.cases.files import load_cases
from specparity.cases.tiny.sweep import ALL, SWEEP, expand
from specparity.config import make_config, positive
from specparity.gate.paths import exists, is_folder
from specparity.gate.table import Number, Subtable, Switch, Table, Text, Texts, Whole
from specparity.specs import parse_spec, spec_label, swept_labels

_METHODS = ("ngram", "draft", "eagle", "mtp", "medusa", "suffix", "early_exit")
_SERVER_KEYS = ("plain_url", "spec_url", "launch")
_SpecGiven = Annotated[str | dict[str, Any], Meta(description='a spec such as "ngram" or {method = "draft"}')]
_SpecsGiven = Annotated[
    tuple[_SpecGiven, ...], Meta(description='a list such as ["ngram", {method = "draft", k = 4}]')
]
_Variable = Annotated[str | int | float, Meta(description='a string, such as "1"')]

Settings = dict[str, dict[str, Any]]


class MatrixKeys(msgspec.Struct, frozen=True):
    """Those of type Any take several forms, or are checked as the command line's options are."""

    models: Any = None
    specs: Any = None
    dtypes: Texts = ()
    option_sets: Subtable = {}
    suites: Texts | None = None
    cases: Texts = ()
    options: Subtable = {}
    env: Subtable = {}
    max_tokens: Any = None
    timeout: Any = None
    strict: Switch = False
    cache: Switch = True
    min_acceptance: Any = None
    fuzz_budget: Number = 0
    fuzz_seed: Whole = 0
    screen: Switch = False
    drift: Switch = False
    float32: Switch = True
    gpus: Whole | None = None
    cpus: Number = 1
    resources: Subtable = {}


class EngineKeys(MatrixKeys, frozen=True):
    backend: Text | None = None
    python: Text | None = None
    plain_url: Text | None = None
    spec_url: Text | None = None
    launch: Text | None = None
    parsers: Switch = False
    tool_parsers: Texts = ()
    reasoning_parsers: Texts = ()

    @property
    def tests_parsers(self) -> bool:
        return bool(self.parsers or self.tool_parsers or self.reasoning_parsers)


@dataclass(frozen=True, kw_only=True)
class EngineTable:
    name: str
    table: Table
    #: Its own, and else the matrix's.
    keys: EngineKeys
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


def read_engine(name: str, own: Table, matrix: Table, elsewhere: Mapping[str, str]) -> EngineTable:
    def of(key: str) -> Table:
        return own if key in own else matrix

    def axis(key: str) -> Table:
        """A running server has its own model, dtype and speculation."""
        table = own if keys.spec_url else of(key)
        if key in table and not table.values[key]:
            raise table.error(key, "It is empty, so nothing would run. Leave it out for the default.")
        return table

    shared, keys = matrix.read(MatrixKeys, elsewhere), own.read(EngineKeys, elsewhere)
    keys = msgspec.structs.replace(
        keys, **{key: getattr(shared, key) for key in matrix.values if key not in own}
    )
    servers = {key: getattr(keys, key) for key in _SERVER_KEYS if key in own}
    with own.blaming("backend"):
        find_backend(backend := keys.backend or ("openai" if servers else name))
    with of("max_tokens").blaming("max_tokens"):
        max_tokens = positive("It", keys.max_tokens, int)
    with of("timeout").blaming("timeout"):
        timeout = positive("It", keys.timeout, float)
    with of("cases").blaming("cases"):
        files = _files(keys.cases)
    with of("suites").blaming("suites"):
        default = () if files else (suites.STANDARD,)
        names = default if keys.suites is None else tuple(suites.expand(list(keys.suites)))
    with (table := axis("dtypes")).blaming("dtypes"):
        dtypes = [make_config(dtype=dtype).setup.dtype for dtype in keys.dtypes if "dtypes" in table]
    of("resources").table("resources").each(Number)
    models = axis("models")
    return EngineTable(
        name=name,
        table=own,
        keys=keys,
        arguments={
            "backend": backend,
            **servers,
            "engine": _options(matrix.table("options")) | _options(own.table("options")),
            "env": _env(matrix) | _env(own),
            "max_tokens": max_tokens,
            "timeout": timeout,
            **{
                key: getattr(keys, key) for key in ("python", "strict", "screen", "drift", "cache", "float32")
            },
        },
        models=_models(models),
        swept=SWEEP if "models" in models and ALL in _as_list(keys.models) else (),
        specs=_specs(axis("specs")),
        dtypes=tuple(dict.fromkeys(dtypes)) or (None,),
        option_sets=_option_sets(axis("option_sets").table("option_sets")),
        suites=names,
        files=files,
        min_acceptance=of("min_acceptance").fraction("min_acceptance"),
    )


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _models(table: Table) -> Mapping[Any, str | None]:
    if "models" not in table:
        return {None: None}
    if isinstance(table.values["models"], dict):
        return table.table("models").each(Text)
    return {model: model for given in table.get("models", Texts) for model in expand(given)}


def _specs(table: Table) -> dict[str, str]:
    """Labels by their names."""
    value = table.values.get("specs")
    if isinstance(value, dict) and "method" not in value:
        given = list(table.table("specs").each(_SpecGiven).items())
    else:
        given = [("", spec) for spec in table.get("specs", _SpecsGiven)] if value else []
    with table.blaming("specs"):
        names = {
            label: f"{name}, k={k}" if name and k else name
            for name, spec in given
            for label, k in swept_labels(spec_label(spec)).items()
        }
        for method in (parse_spec(label).method for label in names):
            # An engine has names of its own, such as ngram-mod and deepseek_mtp.
            if method and not any(known in method.lower() for known in _METHODS):
                reject_misspelt_method(method, _METHODS)
    return {name or label: label for label, name in names.items()}


def _option_sets(sets: Table) -> dict[str | None, Settings]:
    tables = {name: sets.table(name) for name in sets.values}
    return {name: {"engine": _options(own, but="env"), "env": _env(own)} for name, own in tables.items()} or {
        None: {"engine": {}, "env": {}}
    }


def _options(table: Table, but: str | None = None) -> dict[str, Any]:
    for key, value in table.values.items():
        try:
            json.dumps(value)
        except TypeError:
            raise table.error(key, "An engine takes no TOML date. Put it in quotes.") from None
    return {key.replace("-", "_"): value for key, value in table.values.items() if key != but}


def _env(table: Table) -> dict[str, str]:
    return {key: str(value) for key, value in table.table("env").each(_Variable).items()}


def _files(files: tuple[str, ...]) -> tuple[str, ...]:
    for file in files:
        if exists(file) and not (Path(file).is_file() or is_folder(file)):
            raise UsageError(f"{file} is a pipe or a device, which a gate cannot read twice. Save it.")
        load_cases(file)
    return tuple(dict.fromkeys(files))

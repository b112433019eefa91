"""Reads a bundle as data. Nothing in it is trusted, and nothing is applied yet."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specparity.backends import Setup, Spec, UsageError
from specparity.backends.repro import HOME_MARK
from specparity.bundles.manifest import CASES, MANIFEST, SCHEMA
from specparity.bundles.privacy import map_strings
from specparity.bundles.trust import review
from specparity.bundles.unpacking import unpacked
from specparity.cases.case import Case
from specparity.cases.files import load_cases
from specparity.config import positive
from specparity.specs import parse_spec, spec_label

_NONE = type(None)
# A list stands for any number of its item, and `str` as a key for any keys. Unknown keys are ignored.
_SHAPE: dict[Any, Any] = {
    "finding": {"kind": str, "message": str, "cases": [str]},
    "notes": [str],
    "setup": {
        **dict.fromkeys(("backend", "model"), str),
        **dict.fromkeys(("dtype", "plain_url", "spec_url", "serve_folder"), (str, _NONE)),
        "options": dict,
        "env": {str: str},
        "timeout": (int, float),
        "serve_arguments": (list, _NONE),
    },
    "spec": {"method": (str, _NONE), "model": (str, _NONE), "k": (int, _NONE), "options": dict},
    "strict": bool,
    "pinned": [str],
    "prompt_ids": {str: [int]},
}


@dataclass(frozen=True, kw_only=True)
class Bundle:
    #: The folder or the zip.
    path: Path
    #: The finding's.
    kind: str
    message: str
    cases: tuple[Case, ...]
    #: The settings that could run code or reach another machine. A replay applies them only if told to.
    needs_trust: tuple[str, ...]
    _setup: Setup
    _spec: Spec
    _manifest: Mapping[str, Any]


def load_bundle(path: str | os.PathLike[str]) -> Bundle:
    """Raises UsageError if it is no bundle, or if replaying it would run code that it holds."""
    source = Path(path).expanduser().absolute()
    with unpacked(source) as folder:
        manifest = _at_home(_read_manifest(folder / MANIFEST, source))
        cases = tuple(Case.from_dict(_at_home(case.to_dict())) for case in load_cases(str(folder / CASES)))
        if lost := set(manifest["finding"]["cases"]) - {case.id for case in cases}:
            raise UsageError(f"{source}: {CASES} lacks the failing case {min(lost)!r}. Get the bundle again.")
        setup = _setup({name: manifest["setup"].get(name) for name in _SHAPE["setup"]})
        spec = parse_spec(spec_label({name: manifest["spec"].get(name) for name in _SHAPE["spec"]}))
        return Bundle(
            path=source,
            kind=manifest["finding"]["kind"],
            message=manifest["finding"]["message"],
            cases=cases,
            needs_trust=review(setup, spec, cases, folder, source),
            _setup=setup,
            _spec=spec,
            _manifest=manifest,
        )


def _read_manifest(path: Path, source: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{source}: {MANIFEST} cannot be read ({error}). Get the bundle again.") from error
    schema = manifest.get("schema") if isinstance(manifest, dict) else None
    if schema != SCHEMA:
        way_out = "Upgrade specparity." if isinstance(schema, int) else "Is it a specparity bundle?"
        raise UsageError(f"{source}: {MANIFEST} has the schema {schema!r}, not {SCHEMA}. {way_out}")
    if (key := _misfit(manifest, _SHAPE)) is not None:
        raise UsageError(
            f"{source}: in {MANIFEST}, {key.strip('.')!r} is missing or of the wrong type. "
            "Correct it, or get the bundle again."
        )
    return dict(manifest)


def _misfit(value: Any, shape: Any) -> str | None:
    """The path to the first part of `value` that is not of its shape."""
    if isinstance(shape, list) and isinstance(value, list):
        parts = [(str(index), item, shape[0]) for index, item in enumerate(value)]
    elif isinstance(shape, dict) and isinstance(value, dict):
        wanted = dict.fromkeys(value, shape[str]) if str in shape else shape
        parts = [(key, value.get(key), wanted[key]) for key in wanted]
    else:
        return None if isinstance(shape, type | tuple) and isinstance(value, shape) else ""
    misfits = ((key, _misfit(item, part)) for key, item, part in parts)
    return next((f"{key}.{rest}" for key, rest in misfits if rest is not None), None)


def _setup(values: dict[str, Any]) -> Setup:
    arguments = values["serve_arguments"]
    values["serve_arguments"] = None if arguments is None else tuple(map(str, arguments))
    values["timeout"] = positive(f"The timeout in {MANIFEST}", values["timeout"], float)
    return Setup(**values)


def _at_home(value: Any) -> Any:
    return map_strings(value, lambda text: text.replace(HOME_MARK, str(Path.home())))

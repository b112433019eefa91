"""Checks the parts of an earlier report that a gate reads, so that damage is named before anything runs."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from specparity.gate.cells import Coordinates


class _Value(NamedTuple):
    wanted: str
    fits: Callable[[Any], bool]


class _OrNull(NamedTuple):
    shape: object


# A shape is one of the above, a list of one shape, or a dict of them. A key with `?` may be left out.
_TEXT = _Value("a string", lambda value: isinstance(value, str))
_NAME = _OrNull(_Value("a name", lambda value: isinstance(value, str) and "\0" not in value))
_COUNT = _OrNull(_Value("a count", lambda value: type(value) is int and 0 <= value < 2**63))
_NUMBER = _Value("a number", lambda value: type(value) in (int, float) and -math.inf < value < math.inf)
_PAIR = _Value(
    "two numbers", lambda value: isinstance(value, list) and len(value) == 2 and all(map(_NUMBER.fits, value))
)
_LIMITS = {"max_tokens?": _COUNT, "min_acceptance?": _OrNull(_NUMBER)}
_SPEC = {
    "spec": _TEXT,
    "model?": _NAME,
    "drafted?": _COUNT,
    "accepted?": _COUNT,
    "acceptance?": _OrNull(
        {"per_position?": _OrNull([_NUMBER]), "per_position_intervals?": _OrNull([_PAIR])}
    ),
    **_LIMITS,
}
_RESULT = {
    "case": _OrNull(_TEXT),
    "spec": _TEXT,
    "model?": _NAME,
    "verdict": _TEXT,
    "outcome": _TEXT,
    "speculative": {"drafted": _COUNT, "accepted": _COUNT},
}
_FINDING = {
    "kind": _TEXT,
    "cause?": _TEXT,
    "spec": _TEXT,
    "model?": _NAME,
    "symptoms": [_TEXT],
    "message": _TEXT,
    "case": _OrNull({"id?": _TEXT}),
    "cases": [_TEXT],
    "found_with?": {**_LIMITS, "cases?": [_TEXT]},
}
_VERSION = {"engine_version?": _OrNull(_TEXT)}
_RUN = {
    "results": [_RESULT],
    "findings": [_FINDING],
    "unchecked?": [_FINDING],
    "specs": [_SPEC],
    "setup": {"backend": _TEXT, "model": _NAME, "dtype": _NAME, "settings": {}, **_VERSION},
}
_CELL = {
    "id": _TEXT,
    "coordinates": dict.fromkeys(Coordinates._fields, _OrNull(_TEXT)),
    "setup": _OrNull(_VERSION),
    "specs": [_SPEC],
}
_IN_CELL = {"cell": _TEXT}
_GATE = {
    "cells": [_CELL],
    "results": [_RESULT | _IN_CELL],
    "findings": [_FINDING | _IN_CELL],
    "unchecked?": [_FINDING | _IN_CELL],
    "specs": [_SPEC | _IN_CELL],
}


def find_damage(document: object) -> str | None:
    """The first thing that is wrong, such as "setup.settings is missing"."""
    gated = isinstance(document, dict) and "cells" in document
    return next(_faults(document, _GATE if gated else _RUN, ""), None)


def _faults(value: Any, shape: object, path: str) -> Iterator[str]:
    if isinstance(shape, _OrNull):
        yield from () if value is None else _faults(value, shape.shape, path)
    elif isinstance(shape, dict) and isinstance(value, dict):
        for key, inner in shape.items():
            name = key.removesuffix("?")
            where = f"{path}.{name}".removeprefix(".")
            if name in value:
                yield from _faults(value[name], inner, where)
            elif name == key:
                yield f"{where} is missing"
        shares, intervals = value.get("per_position"), value.get("per_position_intervals")
        if "per_position?" in shape and shares and intervals and len(intervals) < len(shares):
            yield f"{path}.per_position_intervals is shorter than per_position"
    elif isinstance(shape, list) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _faults(item, shape[0], f"{path}[{index}]")
    elif not (isinstance(shape, _Value) and shape.fits(value)):
        wanted = shape.wanted if isinstance(shape, _Value) else _describe(shape)
        yield f"{path or 'the whole file'} is {_describe(value)}, not {wanted}"


def _describe(value: object) -> str:
    """A string is not shown, since it may be long, or a secret."""
    kinds: dict[type, str] = {dict: "an object", list: "a list", str: "text"}
    return kinds.get(type(value)) or json.dumps(value)

"""Our values as JSON, for the worker's messages and the cache. Reading builds nothing else."""

import dataclasses
import json
import sys
from collections.abc import Mapping
from typing import Any

from . import values

_TYPES = {
    name: kind
    for name, kind in vars(values).items()
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}
_FIELDS = {kind: tuple(field.name for field in dataclasses.fields(kind)) for kind in _TYPES.values()}
_SCALARS = frozenset([int, float, str, bool, type(None)])
# A run holds millions of token ids, and few that differ.
_shared_integers: dict[int, int] = {}


def dumps(value: object) -> str:
    """One line of ASCII. Sequences come back as tuples; what is inside a mapping stays plain JSON."""
    return json.dumps(_pack(value), separators=(",", ":"))


def loads(text: str | bytes) -> Any:
    # Each value is built as soon as it is read, so that a large message is never held as bare JSON.
    return _with_tuples(json.loads(text, object_hook=_build))


def _pack(value: object) -> object:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind in _FIELDS:
        return {kind.__name__: [_pack(getattr(value, name)) for name in _FIELDS[kind]]}
    if isinstance(value, list | tuple):
        return value if _SCALARS.issuperset(map(type, value)) else list(map(_pack, value))
    if isinstance(value, Mapping):
        # As text, so that what is inside cannot be taken for one of our values.
        return {"mapping": json.dumps(dict(value)) if value else ""}
    return value


def _build(tagged: dict[str, Any]) -> object:
    ((tag, content),) = tagged.items()
    if tag == "mapping":
        return json.loads(content) if content else {}
    kind = _TYPES[tag]
    return kind(**dict(zip(_FIELDS[kind], map(_with_tuples, content), strict=True)))


def _with_tuples(value: Any) -> Any:
    if type(value) is not list:
        return value
    kinds = set(map(type, value))
    if kinds == {int}:
        return tuple(map(_shared_integers.setdefault, value, value))
    if kinds == {str}:
        return tuple(map(sys.intern, value))
    return tuple(map(_with_tuples, value) if list in kinds else value)

"""Our values as JSON, for the worker's messages and the cache. Reading builds nothing else."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from . import values

_TYPES = {
    name: kind
    for name, kind in vars(values).items()
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def dumps(value: object) -> str:
    """One line of ASCII. Sequences come back as tuples; what is inside a mapping stays plain JSON."""
    return json.dumps(_pack(value), separators=(",", ":"))


def loads(text: str | bytes) -> Any:
    return _unpack(json.loads(text))


def _pack(value: object) -> object:
    if dataclasses.is_dataclass(value):
        fields = {field.name: _pack(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {type(value).__name__: fields}
    if isinstance(value, Mapping):
        return {"mapping": dict(value)}
    if isinstance(value, list | tuple):
        return [_pack(item) for item in value]
    return value


def _unpack(value: object) -> object:
    if isinstance(value, list):
        return tuple(_unpack(item) for item in value)
    if isinstance(value, dict):
        ((tag, content),) = value.items()
        if tag == "mapping":
            return content
        return _TYPES[tag](**{name: _unpack(item) for name, item in content.items()})
    return value

"""Documents as JSON text. It is ASCII, so that it keeps half characters and cannot act on a terminal."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from specparity.spool import Deferred

_NOT_ASCII = re.compile(r"[^ -~]+")


def to_json(value: object) -> str:
    """An infinity, which an engine's settings may hold and no strict reader takes, becomes null."""
    try:
        text = msgspec.json.encode(value, enc_hook=_builtin).decode()
    except UnicodeEncodeError:
        # msgspec refuses half a character, which a broken engine may well put out.
        text = json.dumps(msgspec.to_builtins(value, enc_hook=_builtin))
        return json.dumps(json.loads(text, parse_constant=lambda _: None))
    if text.isascii() and "\x7f" not in text:
        return text
    return _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)


def as_dict(value: object) -> dict[str, Any]:
    """As a reader of the JSON gets it."""
    return dict(json.loads(to_json(value)))


def json_parts(document: msgspec.Struct | Mapping[str, Any]) -> Iterator[str]:
    """One result at a time, since the whole text would take more memory than the run did."""
    fields = msgspec.structs.asdict(document) if isinstance(document, msgspec.Struct) else document
    yield "{"
    for place, (key, value) in enumerate(fields.items()):
        yield f"{', ' if place else ''}{to_json(key)}: "
        is_long = key == "results" and isinstance(value, list)
        yield from array_parts(map(to_json, value)) if is_long else [to_json(value)]
    yield "}\n"


def array_parts(items: Iterable[str]) -> Iterator[str]:
    yield "["
    for place, item in enumerate(items):
        yield f", {item}" if place else item
    yield "]"


def _builtin(value: object) -> object:
    """For NumPy's floats, and for whatever an engine has in its settings."""
    if isinstance(value, Deferred):
        return value.read()
    if isinstance(value, Mapping):
        return dict(value)
    return float(value) if isinstance(value, float) else str(value)

"""Our values as JSON, for the worker's messages and the cache. Reading builds nothing else."""

import base64
import contextlib
import dataclasses
import json
import sys
from array import array
from collections.abc import Mapping, Sequence
from itertools import islice, repeat
from operator import attrgetter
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
_LONG, _BETWEEN_TEXTS = 16, "\x7f"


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
        return {kind.__name__: _pack([getattr(value, name) for name in _FIELDS[kind]])}
    if isinstance(value, list | tuple):
        kinds = set(map(type, value))
        if kinds == {values.TokenScore}:
            return {"scores": _pack_scores(value)}
        return _pack_scalars(value, kinds) if kinds <= _SCALARS else list(map(_pack, value))
    if isinstance(value, Mapping):
        # As text, so that what is inside cannot be taken for one of our values.
        return {"mapping": json.dumps(dict(value)) if value else ""}
    return value


def _build(tagged: dict[str, Any]) -> object:
    ((tag, content),) = tagged.items()
    if tag == "mapping":
        return json.loads(content) if content else {}
    if tag == "floats":
        return tuple(array("d", base64.b64decode(content)))
    if tag == "ids":
        ids = array("i", base64.b64decode(content)).tolist()
        return tuple(map(_shared_integers.setdefault, ids, ids))
    if tag == "texts":
        return tuple(map(sys.intern, content.split(_BETWEEN_TEXTS)))
    if tag == "scores":
        return _build_scores(*content)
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


def _pack_scores(scores: Sequence[values.TokenScore]) -> list[object]:
    """By column. At six values a token, packing them one by one would cost more than all the judging."""
    choices = [choice for score in scores for choice in score.top]
    columns = _columns(values.TokenScore, scores) | {"top": [len(score.top) for score in scores]}
    return [list(map(_pack, part.values())) for part in (columns, _columns(values.Choice, choices))]


def _pack_scalars(items: Sequence[Any], kinds: set[type]) -> object:
    """A long row of one type goes as one string, which is written and read several times faster."""
    if len(items) < _LONG:
        return items
    if kinds == {float}:
        return {"floats": base64.b64encode(array("d", items)).decode()}
    if kinds == {int}:
        with contextlib.suppress(OverflowError):
            return {"ids": base64.b64encode(array("i", items)).decode()}
    if kinds == {str} and (joined := _BETWEEN_TEXTS.join(items)).count(_BETWEEN_TEXTS) == len(items) - 1:
        return {"texts": joined}
    return items


def _build_scores(of_scores: list[Any], of_choices: list[Any]) -> tuple[Any, ...]:
    choices = iter(_rows(values.Choice, of_choices))
    top = _FIELDS[values.TokenScore].index("top")
    of_scores[top] = [tuple(islice(choices, count)) for count in of_scores[top]]
    return _rows(values.TokenScore, of_scores)


def _columns(kind: type, rows: Sequence[object]) -> dict[str, list[Any]]:
    return {name: list(map(attrgetter(name), rows)) for name in _FIELDS[kind]}


def _rows(kind: type, columns: list[Any]) -> tuple[Any, ...]:
    """Filled in as a frozen dataclass fills itself, without a call of its `__init__` for each."""
    rows: tuple[Any, ...] = tuple(map(object.__new__, repeat(kind, len(columns[0]))))
    for name, column in zip(_FIELDS[kind], columns, strict=True):
        list(map(getattr(kind, name).__set__, rows, _with_tuples(column)))
    return rows

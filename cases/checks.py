"""Checks on single values. Each returns the value in its normal form, or raises FieldError."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from numbers import Integral, Real
from typing import Any

from specparity.backends import UsageError
from specparity.cases.limits import DEEPEST_NESTING, LARGEST_INTEGER

_LONGEST_SHOWN = 60
_MOST_LISTED = 8
_SURROGATE = re.compile("[\ud800-\udfff]")


class FieldError(UsageError):
    """A fault under one key of a case. The key lets a file reader find the line."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def shown(value: object) -> str:
    """A short, printable form of any value, however large or deep."""
    if isinstance(value, str):
        return repr(value[:_LONGEST_SHOWN]) + ("..." if len(value) > _LONGEST_SHOWN else "")
    if isinstance(value, int) and abs(value) > 10**_LONGEST_SHOWN:
        return "a huge number"
    if value is None or isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, Mapping):
        return "an object"
    if is_list(value):
        return "a list" if value else "an empty list"
    return f"a value of type {type(value).__name__}"


def listed(words: Iterable[str]) -> str:
    first = list(islice(words, _MOST_LISTED + 1))
    return ", ".join(first[:_MOST_LISTED]) + (", ..." if len(first) > _MOST_LISTED else "")


def is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def wrong_value(key: str, expected: str, value: object, advice: str = "") -> FieldError:
    return FieldError(f"{key!r} must be {expected}, not {shown(value)}. {advice}".rstrip(), key)


def text(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_value(key, "text", value, "Put it in quotes.")
    if found := _SURROGATE.search(value):
        raise FieldError(
            f"{key!r} holds half of a surrogate pair ({found[0]!r}), which no tokenizer takes. "
            "Remove it, or restore the whole character.",
            key,
        )
    return value


def name(key: str, value: object) -> str:
    if isinstance(value, Real) and not isinstance(value, bool) and abs(value) < 10**_LONGEST_SHOWN:
        return str(value).removesuffix(".0")
    return text(key, value)


def flag(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_value(key, "true or false", value)
    return value


def _as_integer(value: object, least: int) -> int | None:
    # Data frames write 16.0 in a column that has gaps.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value) if least <= int(value) <= LARGEST_INTEGER else None
    return None


def _number_advice(value: object) -> str:
    if isinstance(value, int) and value > LARGEST_INTEGER:
        return "The limit is 64 bits."
    if isinstance(value, str):
        return "Write it in plain digits, with no quotes and no thousands separator."
    return "Correct it, or leave it out for the default."


def integer(key: str, value: object, least: int = 0) -> int:
    checked = _as_integer(value, least)
    if checked is None:
        raise wrong_value(key, f"a whole number of {least} or more", value, _number_advice(value))
    return checked


def positive_integer(key: str, value: object) -> int:
    return integer(key, value, least=1)


def number(key: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value < 0 or not value <= LARGEST_INTEGER:
        raise wrong_value(key, "a finite number of 0 or more", value, _number_advice(value))
    return float(value)


def fraction(key: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value <= 0 or not value <= 1:
        raise wrong_value(key, "a number above 0 and at most 1", value, _number_advice(value))
    return float(value)


def token_ids(key: str, value: Any) -> tuple[int, ...]:
    if not is_list(value):
        raise wrong_value(key, "a list of token ids", value, "Write it like [1, 2].")
    ids = []
    for item in value:
        token_id = _as_integer(item, 0)
        if token_id is None:
            raise FieldError(
                f"{key!r} holds {shown(item)}. Use token ids, which are whole numbers of 0 or more.", key
            )
        ids.append(token_id)
    return tuple(ids)


def stop_strings(key: str, value: Any) -> tuple[str, ...]:
    strings = value if is_list(value) else [value]
    for item in strings:
        if not isinstance(item, str):
            advice = "Put text in quotes. Token ids go under 'stop_token_ids'."
            raise wrong_value(key, "text or a list of texts", item, advice)
        if not item:
            raise FieldError(f"{key!r} holds an empty string, which would match at once. Remove it.", key)
    return tuple(text(key, item) for item in strings)


def json_object(key: str, value: object) -> dict[str, Any]:
    """A deep copy made of plain JSON values, so that it survives a case file and a worker's pipe."""
    if not isinstance(value, Mapping):
        raise wrong_value(key, "an object", value, 'Write it like {"name": "value"}.')
    copy: dict[str, Any] = _json_value(key, value, 0)
    return copy


def _json_value(key: str, value: Any, depth: int) -> Any:
    if depth > DEEPEST_NESTING:
        raise FieldError(f"{key!r} is nested more than {DEEPEST_NESTING} levels deep. Flatten it.", key)
    if isinstance(value, str):
        return text(key, value)
    if isinstance(value, Mapping):
        return {name(key, member): _json_value(key, item, depth + 1) for member, item in value.items()}
    if is_list(value):
        return [_json_value(key, item, depth + 1) for item in value]
    if value is None or (isinstance(value, int) and abs(value) <= LARGEST_INTEGER):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise FieldError(
        f"{key!r} holds {shown(value)}, which cannot be sent as JSON. "
        "Use text, finite numbers, true, false, null, lists and objects.",
        key,
    )

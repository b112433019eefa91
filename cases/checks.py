"""Checks a case's values, and says what is wrong with one in a FieldError."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from numbers import Real
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from specparity.backends import UsageError
from specparity.cases.limits import DEEPEST_NESTING, LARGEST_INTEGER

_LONGEST_SHOWN = 60
_MOST_LISTED = 8
_SURROGATE = re.compile("[\ud800-\udfff]")
_DIGITS = (
    "Write plain digits, with no quotes or thousands separator (the limit is 64 bits), "
    "or leave it out for the default."
)
_TEXT = str, "text", "Put it in quotes."
_FLAG = bool, "true or false", ""
_COUNT = Annotated[int, Meta(ge=0)], "a whole number of 0 or more", _DIGITS
_POSITIVE = Annotated[int, Meta(ge=1)], "a whole number of 1 or more", _DIGITS
_IDS = tuple[Annotated[int, Meta(ge=0)], ...], "a list of token ids", "Write it like [1, 2]."
#: Each key's type, that type in words, and what to do about a value that does not fit.
_FIELDS: dict[str, tuple[Any, str, str]] = {
    **dict.fromkeys(("id", "prompt"), _TEXT),
    **dict.fromkeys(("ignore_eos", "stream"), _FLAG),
    **dict.fromkeys(("min_tokens", "top_k", "seed", "logprobs", "wave"), _COUNT),
    **dict.fromkeys(("join_after", "abort_after", "preempt_after"), _COUNT),
    **dict.fromkeys(("max_tokens", "n", "schema"), _POSITIVE),
    **dict.fromkeys(("prompt_ids", "stop_token_ids"), _IDS),
    "temperature": (Annotated[float, Meta(ge=0)], "a finite number of 0 or more", _DIGITS),
    "top_p": (Annotated[float, Meta(gt=0, le=1)], "a number above 0 and at most 1", _DIGITS),
    "min_p": (Annotated[float, Meta(ge=0, le=1)], "a number from 0 to 1", _DIGITS),
    "stop": (
        list[Annotated[str, Meta(min_length=1)]],
        "text or a list of texts",
        "Put text in quotes; an empty string would match at once. Token ids go under 'stop_token_ids'.",
    ),
    "options": (dict[Any, Any], "an object", 'Write it like {"name": "value"}.'),
}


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


def checked(key: str, value: Any) -> Any:
    """A case's value in its normal form, for any key but `messages`."""
    kind, expected, advice = _FIELDS[key]
    if key == "id":
        value = _name(value)
    given = [value] if key == "stop" and not is_list(value) else value
    try:
        normal = msgspec.convert(list(map(_number, given)) if is_list(given) else _number(given), kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        if item := re.search(r"\$\[(\d+)\]", str(error)):
            culprit = shown(given[int(item[1])])
            raise FieldError(f"{key!r} holds {culprit}, but must be {expected}. {advice}", key) from None
        raise wrong_value(key, expected, value, advice) from None
    if _FIELDS[key] is _IDS:
        return normal
    copy = json_value(key, normal)
    return tuple(copy) if key == "stop" else copy


def _number(value: Any) -> object:
    """NumPy has numbers of its own, and data frames write 16.0 in a column that has gaps."""
    if type(value) is not int and (type(value) is bool or not issubclass(type(value), Real)):
        # No field takes None. msgspec would take a set, which has no order, for a list.
        return None if isinstance(value, set | frozenset) else value
    # Its own bounds end at 63 bits, and a seed has 64.
    if not abs(value) <= LARGEST_INTEGER:
        return None
    return int(value) if value % 1 == 0 else float(value)


def _name(value: Any) -> Any:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and abs(value) < 10**_LONGEST_SHOWN
    return str(value).removesuffix(".0") if is_number else value


def json_value(key: str, value: Any, depth: int = 0) -> Any:
    """A deep copy made of plain JSON values, so that it survives a case file and a worker's pipe."""
    if depth > DEEPEST_NESTING:
        raise FieldError(f"{key!r} is nested more than {DEEPEST_NESTING} levels deep. Flatten it.", key)
    if isinstance(value, str):
        if found := _SURROGATE.search(value):
            raise FieldError(
                f"{key!r} holds half of a surrogate pair ({found[0]!r}), which no tokenizer takes. "
                "Remove it, or restore the whole character.",
                key,
            )
        return value
    if isinstance(value, Mapping) and all(isinstance(_name(member), str) for member in value):
        return {json_value(key, _name(k)): json_value(key, item, depth + 1) for k, item in value.items()}
    if is_list(value):
        return [json_value(key, item, depth + 1) for item in value]
    if value is None or (isinstance(value, int) and abs(value) <= LARGEST_INTEGER):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise FieldError(
        f"{key!r} holds {shown(value)}, which cannot be sent as JSON. "
        "Use text, finite numbers, true, false, null, lists and objects.",
        key,
    )

"""The options that both ways to ExLlama have, and the checks of their values."""

from collections.abc import Mapping
from typing import Any

from ..errors import UsageError

#: Asked for beyond each budget, on both sides, and cut off again.
SPARE_OPTION = "spare_tokens"


def count(options: Mapping[str, Any], name: str, default: int, least: int = 1) -> int:
    value = options.get(name, default)
    if type(value) is not int or value < least:
        raise UsageError(f"{name} is a whole number from {least}, not {value!r}.")
    return value


def spare_tokens(options: Mapping[str, Any]) -> int:
    return count(options, SPARE_OPTION, 0, least=0)


def uses_spare(length: int, finish: str | None, budget: int, spare: int) -> bool:
    """Whether an output is to be cut to its budget. A run past the spare tokens too is the engine's."""
    return bool(spare) and (budget < length <= budget + spare or (length, finish) == (budget, "length"))

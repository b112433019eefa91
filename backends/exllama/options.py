"""The options that both ways to ExLlama have, and the checks of their values."""

from collections.abc import Collection, Mapping
from typing import Any

from ..errors import UsageError, did_you_mean

#: Asked for beyond each budget, on both sides, and cut off again.
SPARE_OPTION = "spare_tokens"


def count(options: Mapping[str, Any], name: str, default: int, least: int = 1) -> int:
    value = options.get(name, default)
    if type(value) is not int or value < least:
        raise UsageError(f"{name} is a whole number from {least}, not {value!r}.")
    return value


def spare_tokens(options: Mapping[str, Any]) -> int:
    return count(options, SPARE_OPTION, 0, least=0)


def check_keys(what: str, given: Collection[str], known: Collection[str]) -> None:
    """The engines ignore what they do not know, so a misspelt setting would pass untested."""
    for key in given:
        if key not in known:
            hint = did_you_mean(key, known) or f" There are: {', '.join(sorted(known))}."
            raise UsageError(f"There is no {what} {key!r}.{hint}")


def uses_spare(length: int, finish: str | None, budget: int, spare: int) -> bool:
    """Whether an output is to be cut to its budget. A run past the spare tokens too is the engine's."""
    return bool(spare) and (budget < length <= budget + spare or (length, finish) == (budget, "length"))

"""The errors that cross from an adapter to the harness."""

import difflib
import traceback
from collections.abc import Collection, Iterable

from .values import Failure


class UsageError(Exception):
    """Bad usage, input or environment. The message names the cause and the way out."""


class RefusedError(Exception):
    """The engine declines this combination of model, spec and request, and says so."""


class EngineError(Exception):
    """A call to an engine crashed, hung or was refused."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def summarise(error: BaseException) -> str:
    """An exception's type and first line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def as_failure(error: Exception) -> Failure:
    if isinstance(error, EngineError):
        return error.failure
    if isinstance(error, RefusedError):
        return Failure(kind="refused", message=str(error))
    return Failure(kind="crash", message=summarise(error), log="".join(traceback.format_exception(error)))


def reject_misspelt_method(method: str, known: Iterable[str]) -> None:
    """An unknown method is the engine's to refuse, but a slip of the finger must not be skipped as one."""
    known = list(known)
    if method not in known and (close := difflib.get_close_matches(method, known, n=1, cutoff=0.75)):
        raise UsageError(f"There is no method {method!r}. Did you mean {close[0]!r}?")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_keys(what: str, given: Collection[str], known: Collection[str]) -> None:
    """For an engine that ignores what it does not know, where a misspelt setting would pass untested."""
    for key in given:
        if key not in known:
            hint = did_you_mean(key, known) or f" There are: {', '.join(sorted(known))}."
            raise UsageError(f"There is no {what} {key!r}.{hint}")


def last_lines(failure: Failure, count: int = 8) -> str:
    """The end of a failure's log, to append to a message."""
    lines = failure.log.strip().splitlines()[-count:]
    return "\nThe engine's last lines:\n" + "\n".join(f"  {line}" for line in lines) if lines else ""

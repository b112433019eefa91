"""Cuts the wait for a hung engine down to what engines have been seen to need."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

# Starts count too: an engine that compiles as it starts may also compile on its first request.
_TIMES_THE_SLOWEST = 5


@dataclass
class _Patience:
    methods: tuple[str, ...]
    seconds: float


_in_force: list[_Patience] = []


@contextlib.contextmanager
def impatient(*methods: str, seconds: float) -> Iterator[_Patience]:
    """Within this, a call of `methods` gets `seconds`, or several times the slowest answer of any worker."""
    _in_force.append(_Patience(methods, seconds))
    try:
        yield _in_force[-1]
    finally:
        _in_force.pop()


def time_limit(method: str, timeout: float) -> float:
    return min([timeout, *(patience.seconds for patience in _in_force if method in patience.methods)])


def note_answer(seconds: float) -> None:
    for patience in _in_force:
        patience.seconds = max(patience.seconds, round(_TIMES_THE_SLOWEST * seconds))

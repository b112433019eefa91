"""Which of a known finding's failures are sent again, and how often."""

import time
from collections.abc import Callable, Mapping, Sequence

from specparity.reporting.reproduction import Recurrence

# A few old failures go too, to show whether the known fault comes and goes.
_MOST_NEW, _MOST_OLD = 28, 4
# As many as a run repeats at a time, each up to four times.
_AT_ONCE = 8
_ROUNDS = 4
# Four failures can be luck, so a case goes on while it has failed this share of its tries.
_OFTEN = 0.75
# A try may cost a start or a timeout, so no further group begins later than this.
_SECONDS = 180


def send_again(
    repeat: Callable[[Sequence[str]], Mapping[str, Recurrence]], new: Sequence[str], old: Sequence[str]
) -> dict[str, Recurrence]:
    """`new` passed in the baseline. The counts are summed over the rounds."""
    seen: dict[str, Recurrence] = {}
    new, deadline = new[:_MOST_NEW], time.monotonic() + _SECONDS
    for _ in range(_ROUNDS):
        cases = [*new, *old[:_MOST_OLD]] if new else []
        for start in range(0, len(cases), _AT_ONCE):
            for case, now in repeat(cases[start : start + _AT_ONCE]).items():
                tries, failures = seen.get(case, Recurrence(0, 0))
                seen[case] = Recurrence(tries + now.tries, failures + now.failures)
            if time.monotonic() > deadline:
                return seen
        new = [case for case in new if case in seen and seen[case].failures >= _OFTEN * seen[case].tries > 0]
    return seen

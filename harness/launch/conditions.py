"""Decides `test`, `[ ]` and `[[ ]]` where that needs no more than strings and a look at the disk."""

import operator
import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from specparity.launch.state import State, Status, is_filled, negate
from specparity.launch.unknowns import blank_unset, has_hole

_FILE_TESTS: dict[str, Callable[[str], bool]] = {
    "-e": os.path.exists,
    "-f": os.path.isfile,
    "-d": os.path.isdir,
    "-L": os.path.islink,
    "-r": lambda path: os.access(path, os.R_OK),
    "-x": lambda path: os.access(path, os.X_OK),
}
_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_UNDECIDED = "undecided"


def decide(words: list[str], state: State, *, patterns: bool) -> Status:
    """With `patterns`, the right side of `==` is a wildcard pattern, as in `[[ ]]`."""
    words = [blank_unset(word) for word in words]
    for joiners, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        if cut := _find_outside_brackets(words, joiners):
            sides = [decide(side, state, patterns=patterns) for side in (words[:cut], words[cut + 1 :])]
            if decisive in sides:
                return decisive
            return sides[0] if isinstance(sides[0], str) else sides[1]
    match words:
        case [] | [_]:
            return is_filled("".join(words))
        case [left, test, right] if left not in ("!", "("):
            return _compare(left, test, right, patterns)
        case ["!", *rest]:
            return negate(decide(rest, state, patterns=patterns))
        case ["(", *inner, ")"]:
            return decide(inner, state, patterns=patterns)
        case [test, operand]:
            return _examine(test, operand, state)
    return _UNDECIDED


def _find_outside_brackets(words: list[str], joiners: tuple[str, ...]) -> int | None:
    depth = 0
    for index, word in enumerate(words[:-1]):
        depth += (word == "(") - (word == ")")
        if index and not depth and word in joiners:
            return index
    return None


def _examine(test: str, operand: str, state: State) -> Status:
    if test in ("-n", "-z"):
        return is_filled(operand) if test == "-n" else negate(is_filled(operand))
    if test == "-v" and not has_hole(operand + state.text(operand)):
        return operand in state.variables
    if test not in _FILE_TESTS or has_hole(state.path(operand)) or state.written(operand) is not None:
        return _UNDECIDED
    return bool(operand) and _FILE_TESTS[test](state.path(operand))


def _compare(left: str, test: str, right: str, patterns: bool) -> Status:
    if has_hole(left + right):
        return _UNDECIDED
    if test in ("=", "==", "!="):
        return (fnmatchcase(left, right) if patterns else left == right) == (test != "!=")
    if test in _COMPARISONS and all(re.fullmatch("(-?[0-9]{1,18})?", side) for side in (left, right)):
        # `[[` takes an empty side as 0, and `[` fails on it.
        return bool((patterns or (left and right)) and _COMPARISONS[test](int(left or 0), int(right or 0)))
    return _UNDECIDED

"""Drift in the numbers of list items, table rows and lines."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from specparity.judging.symptoms.list_items import Item, Lists, Style, inline_lists, line_lists
from specparity.judging.symptoms.numerals import Value

# Quantities and years make short progressions by chance; fewer of them start at one.
_SHORTEST_FROM_ONE = 3
_SHORTEST_PROGRESSION = 4
_SELF_EVIDENT_PROGRESSION = 5
# A sentence that ends in a year can be wrapped so that the year opens a line.
_YEARS = frozenset(range(1500, 2100))
# Lists nested deeper than this without an indent do not occur.
_DEEPEST_NESTING = 4


def lists_drift(plain: str, speculative: str, diverged_at: int) -> bool:
    return any(_drifts(find(plain), find(speculative), diverged_at) for find in (line_lists, inline_lists))


def _drifts(plain: Lists, speculative: Lists, diverged_at: int) -> bool:
    for style, items in speculative.items():
        if items[-1].offset < diverged_at:
            continue
        model = plain.get(style, [])
        if style.is_list and _is_first(items[0]) and len(items) < min(_YEARS):
            items = [item for item in items if item.readings.get("digits") not in _YEARS]
        if style.family == "upper" and max(len(model), len(items)) < _SHORTEST_FROM_ONE:
            # Two capitals are as likely to be initials.
            continue
        if style.is_list and _starts_late(model, items):
            return True
        step = _step_of_list(model, items) if style.is_list else _step_of_progression(model, items)
        if step is None or any(item.offset >= diverged_at for item in _out_of_step(model, step, style)):
            continue
        if any(item.offset >= diverged_at for item in _out_of_step(items, step, style)):
            return True
    return False


def _steps(before: Item, after: Item) -> set[Value]:
    return {
        value - before.readings[system]
        for system, value in after.readings.items()
        if system in before.readings
    }


def _is_first(item: Item) -> bool:
    return any(value in (0, 1) for value in item.readings.values())


def _constant_step(items: Sequence[Item]) -> Value | None:
    if len(items) < 2:
        return None
    steps = set.intersection(*(_steps(before, after) for before, after in pairwise(items)))
    return min(steps, key=lambda step: step * step, default=None)


def _opening_step(items: Sequence[Item], length: int) -> Value | None:
    return (_constant_step(items[:length]) or None) if len(items) >= length else None


def _starts_late(model: Sequence[Item], items: Sequence[Item]) -> bool:
    """Whether the very first number was skipped, in a list that then counts up as plain's does."""
    return (
        _constant_step(model) == _constant_step(items) == 1
        and model[0].offset == items[0].offset
        and _is_first(model[0])
        and not _is_first(items[0])
    )


def _step_of_list(model: Sequence[Item], items: Sequence[Item]) -> Value | None:
    own_step = _constant_step(items)
    # A countdown, or Markdown's "1." on every item, is a style of its own.
    if own_step == -1 or (own_step == 0 and _is_first(items[0])):
        return None
    if model and model[0].readings == items[0].readings and (step := _constant_step(model)):
        return step
    return 1 if _is_first(items[0]) else _opening_step(items, _SHORTEST_FROM_ONE)


def _step_of_progression(model: Sequence[Item], items: Sequence[Item]) -> Value | None:
    """Numbers that may be quantities count only where plain shows them to be a progression."""
    if not model or model[0].readings != items[0].readings:
        return _opening_step(items, _SELF_EVIDENT_PROGRESSION)
    from_one = _is_first(model[0]) and _opening_step(model, _SHORTEST_FROM_ONE) == 1
    shortest = _SHORTEST_FROM_ONE if from_one else _SHORTEST_PROGRESSION
    return None if len(items) >= shortest and _constant_step(items) else _opening_step(model, shortest)


def _out_of_step(items: Sequence[Item], step: Value, style: Style) -> Iterator[Item]:
    #: The last items of the lists that a restart interrupted. Any of them may go on.
    interrupted: list[Item] = []
    nested = style.before[:1].isspace()
    for before, item in pairwise(items):
        if step in _steps(before, item):
            continue
        if _is_first(item) or item.readings == items[0].readings:
            # 1, 1, 2 at the head of a list is a repeated number. Elsewhere it is a list of one item.
            if item is not items[1] or item.readings != before.readings or nested:
                interrupted = [*interrupted[-_DEEPEST_NESTING:], before]
                continue
        elif any(step in _steps(outer, item) for outer in interrupted):
            continue
        yield item

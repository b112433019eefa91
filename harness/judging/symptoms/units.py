"""The units that outputs are compared in: words and marks where there is text, else token ids."""

from collections.abc import Iterable, Sequence
from functools import cache

import regex

Unit = str | int

#: Stands in for an unk or special token, so that its spelling is not read as words.
PLACEHOLDER = "\ufffc"

_SPACELESS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
# Where CJK begins. Those scripts' words are about two characters long.
_FIRST_IDEOGRAPHIC = "\u2e80"
_SOUTH_EAST_ASIAN = ("\u0e00", "\u17ff")


@cache
def _unit_pattern() -> "regex.Pattern[str]":
    return regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{_SPACELESS}]]+|\d+|\n+|\S\p{{M}}*")


class Words:
    """A text, split. A script without spaces is split into characters."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.units: list[str] = _unit_pattern().findall(text)
        self._starts: list[int] = []

    def start_of(self, index: int) -> int:
        """The offset of a unit in the text. Found on demand: most are never asked for."""
        if index >= len(self.units):
            return len(self.text)
        starts, units = self._starts, self.units
        for position in range(len(starts), index + 1):
            after = starts[-1] + len(units[position - 1]) if starts else 0
            starts.append(self.text.index(units[position], after))
        return starts[index]

    def between(self, start: int, stop: int) -> str:
        """The text of these units, with the spaces on both sides."""
        after_previous = self.start_of(start - 1) + len(self.units[start - 1]) if start else 0
        return self.text[after_previous : self.start_of(stop)]


def is_content(unit: Unit) -> bool:
    return isinstance(unit, int) or unit[0].isalnum()


def word_count(units: Iterable[Unit]) -> float:
    """Roughly how many words these are. Punctuation counts for nothing."""
    return sum(0.5 if _is_part_of_a_word(unit) else 1 for unit in units if is_content(unit))


def _is_part_of_a_word(unit: Unit) -> bool:
    if isinstance(unit, int):
        return False
    first, last = _SOUTH_EAST_ASIAN
    return first <= unit[0] <= last or (len(unit) == 1 and unit >= _FIRST_IDEOGRAPHIC)


def contains(whole: Sequence[Unit], part: Sequence[Unit]) -> bool:
    return _joined(part) in _joined(whole)


def _joined(units: Sequence[Unit]) -> str:
    return f" {' '.join(map(str, units))} "

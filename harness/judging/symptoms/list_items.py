"""Finds numbered items, and groups those that are written alike."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from specparity.judging.symptoms import number_words
from specparity.judging.symptoms.numerals import ENCLOSED, HAN, ROMAN, Readings, read_numeral


@dataclass(frozen=True)
class Item:
    #: Where its numeral ends.
    offset: int
    readings: Readings


@dataclass(frozen=True)
class Style:
    before: str
    after: str
    family: str
    #: Whether only lists are written so. A number that opens a line or a table row may be a quantity.
    is_list: bool


Lists = dict[Style, list[Item]]

_LIST_MARKS = frozenset(".)、．）]】")
# Neither half of a time of day is an item's number.
_NUMERAL = rf"(?<!\d:)\d{{1,9}}(?!:?\d)|{HAN}|{ENCLOSED}"


@cache
def _line_pattern() -> re.Pattern[str]:
    return re.compile(
        r"^(?P<lead>[ \t>#*_|/•+(\[（【-]{0,40})"
        r"(?P<label>第|[^\W\d_]{1,20} #?|[^\W\d_]{1,4}(?=\d))??"
        r"(?P<parent>(?:\d{1,3}\.){0,5}(?=\d))?"
        rf"(?P<numeral>{_NUMERAL}|{number_words.PATTERN}"
        rf"|(?:{ROMAN}|[^\W\d_]|[ⓐ-ⓩ])(?=[.):、．）\]]|$| [-–—|]))"
        r"(?:st|nd|rd|th)?\*{0,2}(?P<after>[^\w\s]| ?\||[ \t\n]|(?![a-z]).)",
        re.MULTILINE,
    )


@cache
def _inline_pattern() -> re.Pattern[str]:
    return re.compile(
        rf"(?P<numeral>(?<![\d.])(?:{_NUMERAL})(?![.,]\d)|(?<![^\s(])(?:{ROMAN}|[^\W\d_])(?=\)))"
        r"(?=(?P<after> ?[^\W\d_]{1,12}|[^\d]))"
    )


_LEFT_CONTEXT = re.compile(r"[^\W\d]*[^\w\n]{0,4}$")


def line_lists(text: str) -> Lists:
    """Items that open a line: lists, headings, table rows and line numbers."""
    lists: Lists = defaultdict(list)
    for match in _line_pattern().finditer(text):
        numeral, label, after = match["numeral"], match["label"] or "", match["after"]
        readings = read_numeral(numeral)
        if not readings:
            continue
        family = _family(numeral, readings)
        if family == "enclosed" or after.isspace():
            after = " "
        is_list = (
            after in _LIST_MARKS
            or family == "enclosed"
            or label == "第"
            or (after in ":：" and bool(label) and family != "upper")
        )
        # Line numbers are padded to the right, so their indent says nothing.
        lead = match["lead"] if is_list else match["lead"].strip()
        style = Style(lead + label + (match["parent"] or ""), after, family, is_list and family != "words")
        lists[style].append(Item(match.end("numeral"), readings))
    return lists


def inline_lists(text: str) -> Lists:
    """Numbers anywhere that share what comes before them (`"id": 3`) or after them (`3 sheep`)."""
    found: dict[tuple[str, str, str], list[Item]] = defaultdict(list)
    line = position = 0
    for match in _inline_pattern().finditer(text):
        line, position = line + text.count("\n", position, match.start()), match.start()
        numeral, after = match["numeral"], match["after"]
        readings = read_numeral(numeral)
        if not readings:
            continue
        item, family = Item(match.end(), readings), _family(numeral, readings)
        left = _LEFT_CONTEXT.search(text[max(match.start() - 12, 0) : match.start()])
        if left and any(map(str.isalpha, left.group())):
            found[left.group(), after[0] if not after[0].isalpha() else "", family].append(item)
        # Across lines, these are for `line_lists`, which knows about nesting.
        if family == "enclosed" or after in _LIST_MARKS:
            found[f"line {line}", "" if family == "enclosed" else after, family].append(item)
        elif after[-1].isalpha():
            found["", after, family].append(item)
    return {Style(*key, is_list=False): items for key, items in found.items()}


def _family(numeral: str, readings: Readings) -> str:
    """Letters and Roman numerals cannot be told apart one at a time, so they go together, by case."""
    system = next(iter(readings))
    if system in ("digits", "han", "enclosed", "words"):
        return system
    return "upper" if numeral.isupper() else "lower"

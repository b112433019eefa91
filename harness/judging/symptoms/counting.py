"""Drift in numbers that follow one another directly: 7, 8, 10."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

from specparity.judging.symptoms import number_words
from specparity.judging.symptoms.numerals import ENCLOSED, HAN, ROMAN, Value, could_grow_into, read_numeral

# Divisors and Fibonacci numbers also begin 1, 2, 3, 4 or 1, 2, 3. Where plain counts too, three will do.
_SELF_EVIDENT_COUNT = 5
_SHORTEST_COUNT = 3
_PRIMES = frozenset(n for n in range(2, 100) if all(n % divisor for divisor in range(2, n)))
# Up to 7, the primes look like a count with gaps.
_FIRST_TELLING_PRIME = 11
_SEPARATOR = re.compile(r"(?:[ \t]*(?:\.{3}|->|[,;.!、，；。،…→|–—-]))?\s*")
# Longer digit strings are identifiers.
_DIGITS = r"(?<![\d,])\d{1,3},\d{3}(?!,?\d)|(?:(?<![^\s(\[,])[-−])?(?<!\d)\d{1,18}(?:\.\d{1,9})?(?!\d)"


@dataclass
class _Run:
    system: str
    values: list[Value] = field(default_factory=list)
    terms: list[re.Match[str]] = field(default_factory=list)

    @cached_property
    def regular_length(self) -> int:
        """How many values keep to the first step."""
        step = self.values[1] - self.values[0]
        steps = (after - before for before, after in pairwise(self.values))
        return next(
            (count for count, each in enumerate(steps, 1) if each != step or not step), len(self.values)
        )


def counting_drifts(plain: str, speculative: str, diverged_at: int) -> bool:
    runs = [run for run in _runs(speculative) if run.terms[-1].end() >= diverged_at]
    suspects = [run for run in map(_without_cut_off_end, runs) if _is_irregular(run)]
    if not suspects:
        return False
    plain_runs = [run for run in _runs(plain) if run.terms[-1].end() >= diverged_at]
    by_start = {(run.system, run.values[0]): run for run in reversed(plain_runs)}
    plain_drifts = any(_breaks_a_count(_without_cut_off_end(run), diverged_at) for run in plain_runs)
    for run in suspects:
        counterpart = by_start.get((run.system, run.values[0]))
        if counterpart is not None and _leaves_the_count_of(counterpart, run):
            return True
        if not plain_drifts and _breaks_a_count(run, diverged_at):
            return True
    return False


@cache
def _term_pattern() -> re.Pattern[str]:
    return re.compile(rf"{_DIGITS}|{HAN}|{ENCLOSED}|{number_words.PATTERN}|\b(?:{ROMAN}|[^\W\d_])\b")


def _runs(text: str) -> Iterator[_Run]:
    """Numerals of one system, with the same separator between each two."""
    terms: list[re.Match[str]] = []
    systems: list[str] = []
    separator = None
    for term in _term_pattern().finditer(text):
        readings = read_numeral(term.group())
        gap = _separator(text, terms[-1].end(), term.start()) if terms else None
        shared = [system for system in systems if system in readings]
        if gap is not None and shared and separator in (None, gap):
            terms.append(term)
            systems, separator = shared, gap
            continue
        yield from _as_run(terms, systems)
        # The last term of a false start may be the first of a count: "to 10. 1, 2, 3".
        if gap is not None and shared:
            terms, systems, separator = [terms[-1], term], shared, gap
        else:
            terms, systems, separator = [term], list(readings), None
    yield from _as_run(terms, systems)


def _separator(text: str, start: int, stop: int) -> str | None:
    if not _SEPARATOR.fullmatch(text, start, stop):
        return None
    gap = text[start:stop]
    return gap.strip() or ("\n\n" if "\n\n" in gap else " ")


def _as_run(terms: list[re.Match[str]], systems: Sequence[str]) -> Iterator[_Run]:
    if len(terms) >= _SHORTEST_COUNT and systems:
        yield _Run(systems[0], [read_numeral(term.group())[systems[0]] for term in terms], terms)


def _without_cut_off_end(run: _Run) -> _Run:
    last = run.terms[-1]
    rest = last.string[last.end() : last.end() + 12]
    # What may be left of "twenty-one", "one hundred" or "1.5".
    at_the_end = re.fullmatch(r"[- ][a-z]{0,8}|" if run.system == "words" else r"\.?", rest)
    expected = 2 * run.values[-2] - run.values[-3]
    if at_the_end and could_grow_into({run.system: run.values[-1]}, expected):
        return _Run(run.system, run.values[:-1], run.terms[:-1])
    return run


def _is_irregular(run: _Run) -> bool:
    if len(run.values) < _SHORTEST_COUNT or run.regular_length == len(run.values):
        return False
    triples = list(zip(run.values, run.values[1:], run.values[2:], strict=False))
    geometric = all(first * third == second * second for first, second, third in triples)
    fibonacci = all(first + second == third for first, second, third in triples)
    primes = _PRIMES.issuperset(run.values) and run.values[-1] >= _FIRST_TELLING_PRIME
    return len(triples) < _SHORTEST_COUNT or not (geometric or fibonacci or primes)


def _leaves_the_count_of(plain: _Run, speculative: _Run) -> bool:
    counted = plain.regular_length
    by_ones = abs(plain.values[1] - plain.values[0]) == 1
    if counted < _SHORTEST_COUNT + (not by_ones) or counted < len(plain.values) - 1:
        return False
    if speculative.regular_length >= counted:
        return False
    # Other data that happens to begin alike has few steps of the count's size.
    step = plain.values[1] - plain.values[0]
    kept = sum(after - before == step for before, after in pairwise(speculative.values))
    return speculative.regular_length >= _SHORTEST_COUNT or kept >= len(speculative.values) // 4


def _breaks_a_count(run: _Run, diverged_at: int) -> bool:
    steps = [after - before for before, after in pairwise(run.values)]
    streak = 1
    for index in range(1, len(steps)):
        if steps[index] == steps[index - 1]:
            streak += 1
            continue
        restarts = run.values[index + 1] == run.values[0] or steps[index] == -steps[index - 1]
        is_new = run.terms[index + 1].end() >= diverged_at
        if streak + 1 >= _SELF_EVIDENT_COUNT and steps[index - 1] and is_new and not restarts:
            return True
        streak = 1
    return False

"""benchmarks/mutants.py counts a crash as a catch, so a mutant must be just the change that it names."""

import runpy
from pathlib import Path

import pytest

OPERATORS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/mutation/operators.py"))


class Base:
    def keep(self, tokens, budget):
        tokens.append(0)


class Verifier(Base):
    def keep(self, tokens, budget):
        super().keep(tokens, budget)
        accepted = len(tokens)
        if accepted > budget:
            accepted = budget
        return tokens[:accepted]


FIRST_LINE = Verifier.keep.__code__.co_firstlineno


@pytest.mark.parametrize(
    ("line", "change", "budget", "kept"),
    [
        (1, "dropped-statement:1", 9, [7, 8]),
        (3, "comparison:1", 3, [7, 8, 0]),
        (4, "dropped-statement:1", 1, [7, 8, 0]),
        (5, "off-by-one:1", 1, [7, 8]),
        (5, "off-by-one:2", 1, []),
    ],
)
def test_a_mutant_is_swapped_in(monkeypatch, line, change, budget, kept):
    monkeypatch.setattr(Verifier.keep, "__code__", Verifier.keep.__code__)
    OPERATORS["swap_in"](Verifier.keep, f"{FIRST_LINE + line}:{change}", branches_only=False)
    assert Verifier().keep([7, 8], budget) == kept


def test_a_first_assignment_is_kept_and_branches_must_name_speculation():
    def lines(**options):
        return {
            int(name.partition(":")[0]) - FIRST_LINE
            for name in OPERATORS["changes"](Verifier.keep, **options)
        }

    assert lines(branches_only=False) == {1, 3, 4, 5}
    assert lines(branches_only=True) == {3, 4, 5}

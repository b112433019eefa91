"""Model-labelled pairs of bare text, judged by their exact set of symptoms."""

import json
from pathlib import Path

import pytest

from specparity.backends.values import Generation
from specparity.judging.symptoms import find_symptoms
from specparity.judging.verdicts import Symptom

PAIRS = [
    json.loads(line)
    for path in sorted((Path(__file__).parents[1] / "data").glob("symptoms*.jsonl"))
    for line in path.read_text(encoding="utf-8").splitlines()
]


@pytest.mark.parametrize(
    ("plain", "speculative", "labels"),
    [pytest.param(pair["plain"], pair["speculative"], pair["labels"], id=pair["id"]) for pair in PAIRS],
)
def test_a_pair_gets_its_labels(plain: str, speculative: str, labels: list[str]) -> None:
    found = find_symptoms(Generation(text=plain), Generation(text=speculative))
    assert found == tuple(symptom for symptom in Symptom if symptom in labels)


def test_every_symptom_has_a_pair() -> None:
    assert {label for pair in PAIRS for label in pair["labels"]} == set(map(str, Symptom))


def test_a_long_list_may_count_through_the_years() -> None:
    plain, speculative = (
        Generation(text="".join(f"{number}. {word} {number}\n" for number in range(1, 2200)))
        for word in ("row", "line")
    )
    assert find_symptoms(plain, speculative) == (Symptom.OTHER,)

"""What holds for any two outputs."""

from hypothesis import given, settings
from hypothesis import strategies as st

from specparity.backends.values import Generation, Vocabulary
from specparity.judging.symptoms import find_symptoms
from specparity.judging.verdicts import Symptom

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

# Arbitrary text seldom gets past a detector's first line.
FRAGMENTS = [*"0123!.,)-| \n\nai一十①٣π水", "<unk>", "</s>", "<s>", "1. ", "\n2. ", "twenty", "IV", " the"]
pieces = st.sampled_from(FRAGMENTS) | st.text(max_size=3)
texts = st.lists(pieces, max_size=30).map("".join)
generations = st.builds(
    Generation,
    token_ids=st.none() | st.lists(st.integers(-1, 8), max_size=20).map(tuple),
    text=st.none() | texts,
    pieces=st.none() | st.lists(pieces, max_size=20).map(tuple),
    finish_reason=st.sampled_from([None, "stop", "length"]),
)
vocabularies = st.sampled_from(
    [None, Vocabulary(), Vocabulary(size=8, unk_id=0, eos_ids=(2,), special_ids=(3,))]
)


@seeded
@given(generations, generations, vocabularies)
def test_any_pair_gets_symptoms_in_order(
    plain: Generation, speculative: Generation, vocabulary: Vocabulary | None
) -> None:
    found = find_symptoms(plain, speculative, vocabulary)
    assert found == tuple(symptom for symptom in Symptom if symptom in found)
    assert Symptom.OTHER not in found or len(found) == 1


@seeded
@given(generations, vocabularies)
def test_equal_outputs_have_none(generation: Generation, vocabulary: Vocabulary | None) -> None:
    assert find_symptoms(generation, generation, vocabulary) == ()


@seeded
@given(texts, texts, texts)
def test_overrun_is_truncation_with_the_sides_swapped(shared: str, one: str, other: str) -> None:
    left, right = Generation(text=shared + one), Generation(text=shared + other)
    forwards, backwards = find_symptoms(left, right), find_symptoms(right, left)
    assert bool(forwards) == (one != other)
    assert (Symptom.OVERRUN in forwards) == (Symptom.TRUNCATION in backwards)

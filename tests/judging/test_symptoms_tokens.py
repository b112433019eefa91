"""Symptoms in outputs that have ids: with pieces and a vocabulary, with text, or with nothing else."""

from dataclasses import replace

import pytest

from specparity.backends.values import Generation, Vocabulary
from specparity.judging.symptoms import find_symptoms

SENTENCE = "the old ferry leaves our north pier at dawn and reaches an island two hours later ."
SPECIAL = ["<unk>", "<end>", "<turn>"]
WORDS = ["!", *SPECIAL, *SENTENCE.split(), "boat", "sails", "off", "early", "today", "<pad>"]
VOCABULARY = Vocabulary(size=len(WORDS), unk_id=1, eos_ids=(2,), special_ids=(1, 2, 3))


def from_engine(sentence: str) -> Generation:
    """One token a word. A word that is not in the vocabulary gets an id outside it."""
    words = sentence.split()
    return Generation(
        token_ids=tuple(WORDS.index(word) if word in WORDS else len(WORDS) for word in words),
        pieces=tuple(f" {word}" for word in words),
        text="".join(f" {word}" for word in words if word not in SPECIAL),
        finish_reason="stop" if words[-1:] == ["<end>"] else "length",
    )


def labels(plain: Generation, speculative: Generation, vocabulary: Vocabulary | None = None) -> str:
    return " ".join(find_symptoms(plain, speculative, vocabulary))


def edited(old: str, new: str) -> str:
    return SENTENCE.replace(old, new)


SEEN_IN_IDS_ALONE = [
    (SENTENCE, SENTENCE, ""),
    (SENTENCE, edited("ferry", "boat"), "other"),
    (SENTENCE, "the old boat sails off early", "other"),
    (SENTENCE, "the old boat sails off early ! today", "other"),
    (SENTENCE, edited("pier", "pier !"), "zero_token"),
    (SENTENCE, "the old ferry ! sails off", "zero_token"),
    (SENTENCE, "the old boat" + " !" * 12, "zero_token"),
    (SENTENCE, edited("ferry", "boat").replace("island", "island !"), "zero_token"),
    ("the ferry ! ! leaves at dawn", "the ferry ! ! sails off early", "other"),
    (SENTENCE, edited("north pier", "north pier north pier"), "repetition"),
    (SENTENCE, edited("dawn", "dawn dawn"), "repetition"),
    (SENTENCE, "the old ferry old ferry sails off today", "repetition"),
    (SENTENCE, "the old" + " boat sails off" * 5, "repetition"),
    ("the" + " old ferry" * 8, "the" + " boat sails" * 8, "other"),
    (SENTENCE, edited("our north ", ""), "dropped_tokens"),
    (SENTENCE, edited("our north ", "") + " boat sails", "dropped_tokens"),
    (SENTENCE, "the old ferry leaves", "truncation"),
    (SENTENCE, "the old ferry leaves <end>", "truncation"),
    (SENTENCE + " <end>", "the old ferry <end>", "truncation"),
    (SENTENCE, SENTENCE + " boat sails", "overrun"),
    (SENTENCE + " <end>", SENTENCE + " boat sails", "overrun"),
    (SENTENCE, "the old boat sails <end>", "other"),
]


@pytest.mark.parametrize(("plain", "speculative", "expected"), SEEN_IN_IDS_ALONE)
@pytest.mark.parametrize(
    ("missing", "vocabulary"),
    [
        pytest.param({}, VOCABULARY, id="engine"),
        pytest.param({"pieces": None}, None, id="ids-and-text"),
        pytest.param({"pieces": None, "text": None}, None, id="ids"),
    ],
)
def test_ids_are_enough(
    plain: str, speculative: str, expected: str, missing: dict[str, None], vocabulary: Vocabulary | None
) -> None:
    sides = [replace(from_engine(sentence), **missing) for sentence in (plain, speculative)]
    assert labels(sides[0], sides[1], vocabulary) == expected


@pytest.mark.parametrize(
    ("plain", "speculative", "expected"),
    [
        (SENTENCE, edited("pier", "pier <unk>"), "unk_token"),
        (SENTENCE, edited("pier", "outside"), "unk_token"),
        (SENTENCE, "the old" + " <unk>" * 12, "unk_token"),
        (SENTENCE, edited("pier", "pier <turn>"), "special_token"),
        (SENTENCE, edited("pier", "<pad>"), "other"),
        (SENTENCE + " <end>", SENTENCE + " <end> boat", "special_token overrun"),
        (SENTENCE, "the boat <end> sails off", "special_token overrun"),
        ("the <end> old ferry leaves", "the <end> old boat <end> sails", "other"),
        (
            "the <turn> old ferry leaves at dawn",
            "the <turn> old <turn> ferry leaves at dawn",
            "special_token",
        ),
        (SENTENCE, SENTENCE + " <end>", "overrun"),
    ],
)
def test_the_vocabulary_says_what_is_special(plain: str, speculative: str, expected: str) -> None:
    assert labels(from_engine(plain), from_engine(speculative), VOCABULARY) == expected


def test_id_zero_can_be_unk_too() -> None:
    plain, speculative = Generation(token_ids=(5, 6, 7, 8)), Generation(token_ids=(5, 6, 0, 7, 8))
    assert labels(plain, speculative, Vocabulary(unk_id=0)) == "unk_token zero_token"


def test_id_zero_as_the_closing_eos_is_only_an_ending() -> None:
    plain, speculative = Generation(token_ids=(5, 6, 7, 8)), Generation(token_ids=(5, 6, 0))
    assert labels(plain, speculative, Vocabulary(unk_id=0, eos_ids=(0,))) == "truncation"


def test_a_run_of_marks_that_are_not_id_zero_is_a_loop() -> None:
    plain = Generation(token_ids=(5, 6), text="It works")
    speculative = Generation(token_ids=(5, *[9] * 30), text="It" + "!" * 30)
    assert labels(plain, speculative) == "repetition"


def test_a_longer_last_token_is_no_overrun() -> None:
    plain, speculative = (
        Generation(token_ids=(5, 6), text="a cat"),
        Generation(token_ids=(5, 7), text="a cats"),
    )
    assert labels(plain, speculative) == "other"


def test_equal_ids_are_compared_by_their_text() -> None:
    plain = from_engine(SENTENCE)
    assert labels(plain, replace(plain, text=" the old ferry"), VOCABULARY) == "truncation"


@pytest.mark.parametrize("vocabulary", [VOCABULARY, None])
@pytest.mark.parametrize(
    ("speculative", "expected"),
    [
        (SENTENCE, ""),
        (edited("our north ", ""), "dropped_tokens"),
        ("the old" + " !" * 3 + " ferry leaves our north pier at dawn", "zero_token"),
        ("the old ferry", "truncation"),
    ],
)
def test_one_side_may_be_text_alone(speculative: str, expected: str, vocabulary: Vocabulary | None) -> None:
    sides = from_engine(SENTENCE + " <end>"), from_engine(speculative + " <end>")
    assert labels(sides[0], Generation(text=sides[1].text), vocabulary) == expected
    assert labels(Generation(text=sides[0].text), sides[1], vocabulary) == expected


@pytest.mark.parametrize("vocabulary", [VOCABULARY, None])
def test_pieces_show_an_unk_that_text_omits(vocabulary: Vocabulary | None) -> None:
    plain = Generation(text=from_engine(SENTENCE).text)
    assert labels(plain, from_engine(edited("pier", "pier <unk>")), vocabulary) == "unk_token"


def test_ids_cannot_be_held_against_text() -> None:
    assert labels(Generation(token_ids=(5, 6)), Generation(text="a cat")) == ""

import math
from dataclasses import replace

import pytest

from specparity.backends import Distribution, Generation, ModelInfo, Request, Vocabulary
from specparity.judging.judge import judge_by_rules
from specparity.judging.pairs import OutputPair

MODEL = ModelInfo(
    engine_version="1",
    vocabulary=Vocabulary(size=99),
    context_length=99,
    has_chat_template=False,
    fingerprint=None,
)
IDS = tuple(range(10, 22))
ROWS = tuple(Distribution(logprob=-0.1 * id_, token_ids=(id_, 5), logprobs=(-0.1 * id_, -6.0)) for id_ in IDS)
PLAIN = Generation(token_ids=IDS, logprobs=ROWS)


def verdict(speculative, dtype="float32", plain=PLAIN, **asked):
    request = Request(prompt_ids=(1,), max_tokens=len(IDS), **({"logprobs": 2} | asked))
    pair = OutputPair(request=request, model=MODEL, plain=plain, speculative=speculative)
    return judge_by_rules(pair, dtype=dtype).verdict


def with_rows(count, **changes):
    return replace(PLAIN, logprobs=(*(replace(row, **changes) for row in ROWS[:count]), *ROWS[count:]))


@pytest.mark.parametrize(
    ("speculative", "dtype", "expected"),
    [
        (PLAIN, "float32", "identical"),
        (replace(PLAIN, logprobs=ROWS[:-1]), "bfloat16", "bad_response"),
        (replace(PLAIN, logprobs=(*ROWS, ROWS[0])), "float32", "bad_response"),
        (with_rows(1, logprob=-1.2), "float32", "logprob_drift"),
        (with_rows(1, logprob=math.nan), "float32", "logprob_drift"),
        (with_rows(1, token_ids=(77, 5)), "float32", "logprob_drift"),
        (with_rows(1, token_ids=(10, 6)), "float32", "identical"),
        (with_rows(2, logprob=-4.0), "bfloat16", "identical"),
        (with_rows(4, logprob=-4.0), "bfloat16", "logprob_drift"),
    ],
)
def test_logprobs_are_those_of_the_plain_side(speculative, dtype, expected):
    assert verdict(speculative, dtype) == expected


def test_only_what_the_plain_side_gets_right_counts():
    short = replace(PLAIN, logprobs=ROWS[:-1])
    assert verdict(short, plain=short) == "identical"
    assert verdict(with_rows(4, logprob=-4.0), options={"frequency_penalty": 1}) == "identical"


def test_a_lost_choice_is_a_fault():
    plain = replace(PLAIN, others=(PLAIN, PLAIN))
    assert verdict(plain, plain=plain, n=3, temperature=1.0) == "identical"
    assert verdict(replace(PLAIN, others=(PLAIN,)), plain=plain, n=3, temperature=1.0) == "bad_response"

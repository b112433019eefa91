from itertools import accumulate

import pytest

from specparity.backends.parsing.standalone import reply_of, wrong_parts
from specparity.cases.transcripts.cuts import LONGEST_STEP, even_cuts, finer_cuts


@pytest.mark.parametrize("count", [2, 3, 17, 40])
def test_every_run_of_tokens_after_the_first_is_a_step_of_some_cut(count):
    cuts = even_cuts(count)
    steps = {(end - length, length) for cut in cuts for end, length in zip(accumulate(cut), cut, strict=True)}

    assert all(sum(cut) == count and cut[0] == 1 for cut in cuts)
    assert steps >= {(at, n) for at in range(1, count) for n in range(2, LONGEST_STEP + 1) if at + n <= count}


def test_a_finer_cut_has_the_same_tokens_in_more_steps():
    finer = list(finer_cuts((1, 3, 1, 2)))

    assert all(sum(cut) == 7 and len(cut) > 4 for cut in finer)
    assert finer[0] == (1, 3, 1, 1, 1)


def received(*deltas):
    return reply_of(lambda _: iter(deltas), [])


def call(index, **function):
    return {"tool_calls": [{"index": index, "function": function}]}


@pytest.mark.parametrize(
    ("deltas", "wrong"),
    [
        (
            [{"content": "a "}, {"content": "b\n"}, call(0, name="f"), call(0, arguments='{"y":true,"x":1}')],
            [],
        ),
        ([{"content": "ab"}, call(0, name="f", arguments='{"x": 1, "y": true}')], ["content"]),
        ([{"content": "a b"}, call(0, name="f", arguments='{"x": 1, "y": true')], ["arguments"]),
        ([{"content": "a b"}, call(0, name="f", arguments='{"x": 1, "y": 1}')], ["arguments"]),
        (
            [{"content": "a b"}, call(0, name="f"), call(0, name="f", arguments='{"x": 1, "y": true}')],
            ["calls"],
        ),
    ],
)
def test_what_a_client_would_get_wrong(deltas, wrong):
    right = received({"content": "a b"}, call(0, name="f", arguments='{"x": 1, "y": true}'))

    assert wrong_parts(right, received(*deltas)) == wrong

import pytest

from specparity.backends import Choice, Counters, Generation, Request, TokenScore, wire


def test_values_come_back_equal_and_of_the_same_types():
    options = {"Choice": [1, "a", 0.5], "nested": {"mapping": "{}", "list": [[1], []]}}
    top = tuple(Choice(token_id=rank, piece="ab"[:rank], logprob=-1.0 - rank) for rank in range(3))
    scores = (
        TokenScore(logprob=float("-inf"), top=top, resolution=0.5),
        TokenScore(logprob=-2.0, top=(), exact=False),
        TokenScore(logprob=-1.0, top=top[1:]),
    )
    sent = (
        Request(prompt_ids=(1, 2), prompt=({"role": "user"}, {}), max_tokens=1, options=options),
        Generation(token_ids=(), pieces=("\ud800",), counters=Counters(drafted=1, accepted=0)),
        Generation(steps=((1, 0), (2, 2))),
        scores[0],
        scores,
        scores[1:2],
        ((1,), (1.0,), (True,), (1, True, None)),
    )
    assert repr(wire.loads(wire.dumps(sent))) == repr(sent)


def test_outputs_share_their_ids_and_pieces():
    message = wire.dumps(Generation(token_ids=(40_000,), pieces=(" word",)))
    one, other = wire.loads(message), wire.loads(message)
    assert one.token_ids[0] is other.token_ids[0]
    assert one.pieces[0] is other.pieces[0]


@pytest.mark.parametrize("item", [7, -1, 2**40, 0.5, float("-inf"), "", "a b", "\x7f", "\ud800", True, None])
def test_a_long_row_comes_back_as_it_was(item):
    row = (item,) * 20
    assert repr(wire.loads(wire.dumps(row))) == repr(row)

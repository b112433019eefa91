"""Short ways to write the judge's inputs. Token n is the nth letter; 0 to 3 are special."""

from specparity.backends import Choice, Generation, ModelInfo, Request, TokenScore, Vocabulary
from specparity.judging.pairs import OutputPair

EOS, UNK = 2, 3
SPECIAL = ["<pad>", "<s>", "</s>", "<unk>"]
MODEL = ModelInfo(
    engine_version="1",
    vocabulary=Vocabulary(size=30, unk_id=UNK, eos_ids=(EOS,), special_ids=(0, 1, EOS, UNK)),
    context_length=100,
    has_chat_template=False,
    fingerprint=None,
)


def piece(token_id):
    return SPECIAL[token_id] if token_id < len(SPECIAL) else chr(ord("a") + token_id - len(SPECIAL))


def output(token_ids, **fields):
    pieces = tuple(map(piece, token_ids))
    return Generation(**{"token_ids": tuple(token_ids), "pieces": pieces, "text": "".join(pieces)} | fields)


def pair(plain, speculative, **request):
    sides = [output(side) if isinstance(side, list) else side for side in (plain, speculative)]
    request = Request(**{"prompt_ids": (4, 5), "max_tokens": 4} | request)
    return OutputPair(request=request, model=MODEL, plain=sides[0], speculative=sides[1])


def scores(best_ids, regrets, resolution=0.0):
    """At each position the engine's best is the given id, and the emitted token is that much worse."""
    return tuple(
        TokenScore(
            logprob=-0.5 - regret,
            top=(
                Choice(token_id=best, piece=piece(best), logprob=-0.5),
                Choice(token_id=29, piece="z", logprob=-9.0),
            ),
            resolution=resolution,
        )
        for best, regret in zip(best_ids, regrets, strict=True)
    )

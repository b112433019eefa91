"""What the engines' snippets for a parser's fault share."""

from collections.abc import Sequence

from ..snippets import Snippet
from ..snippets.filling import Code, fill
from ..standalone import FILLED_IN, Json
from .standalone import Steps

STEPS = OTHERS = IDS = STOP = FILLED_IN


def _tokens() -> None:
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    # The model's output, as the engine's steps deliver it.
    steps = STEPS
    tokens = [token for step in steps for token in step]
    others = OTHERS
    if IDS:
        vocab = {token: i for i, token in enumerate(tokens + others, 100_000)} | IDS
    else:
        vocab = {token: i for i, token in enumerate(dict.fromkeys(tokens + others))}
    backend = Tokenizer(models.BPE(vocab, merges=[], ignore_merges=True))
    backend.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=STOP)


def parser_snippet(request: Json, steps: Steps, code: Code) -> Snippet:
    """`code` defines `stream(steps)`, and may use `vocab` and `tokenizer`."""
    tokens: Sequence[str] = [token for step in steps for token in step]
    known = dict.fromkeys([*request["markers"], *request["special"], *request["prompt"]])
    others = [token for token in known if token not in tokens]
    return Snippet(
        models=fill(_tokens, STEPS=steps, OTHERS=others, IDS=request["ids"], STOP=request["stop"]),
        code=code,
        plain="stream([[token] for token in tokens])",
        speculative="stream(steps)",
    )

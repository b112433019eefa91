"""Splits an output's text by token."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

# A token's text can depend on the tokens before it: a leading space, or the rest of a character.
CONTEXT_TOKENS = 4
HALF_A_CHARACTER = "\ufffd"
# UTF-8 needs at most four bytes, so text that is still broken after more tokens stays broken.
LONGEST_WAIT = 4
# Each cut of the context costs a decoding, and each token left in it a little of every other one.
_LONGEST_CONTEXT = 16


def split_text(
    decode: Callable[[list[int]], str], before: Sequence[int], token_ids: Sequence[int]
) -> tuple[str, ...]:
    """The text that each token adds. A character spread over several tokens goes to the last of them."""
    context = list(before[-CONTEXT_TOKENS:])
    known = decode(context)
    waiting: list[int] = []
    # The number of tokens in each of the latest pieces, so that the context is cut between characters.
    sizes: deque[int] = deque(maxlen=CONTEXT_TOKENS)
    pieces = []
    for position, token_id in enumerate(token_ids, start=1):
        waiting.append(token_id)
        text = decode(context + waiting)
        if text.endswith(HALF_A_CHARACTER) and len(waiting) < LONGEST_WAIT and position < len(token_ids):
            pieces.append("")
            continue
        if text.startswith(known):
            pieces.append(text[len(known) :])
        else:
            # The new bytes completed a character that the context had begun.
            pieces.append(text[len(known.rstrip(HALF_A_CHARACTER)) :])
        sizes.append(len(waiting))
        context, known, waiting = context + waiting, text, []
        if len(context) > _LONGEST_CONTEXT:
            context = context[-sum(sizes) :]
            known = decode(context)
    return tuple(pieces)


def ready(tokenizer: Any) -> Any:
    """A `tokenizers.Tokenizer` with no padding or truncation. From 1.0, only a compiled one can encode."""
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer

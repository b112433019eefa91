"""Splits an output's text by token."""

from collections.abc import Callable, Sequence
from typing import Any

# A token's text can depend on the tokens before it: a leading space, or the rest of a character.
CONTEXT_TOKENS = 4
HALF_A_CHARACTER = "\ufffd"
# UTF-8 needs at most four bytes, so text that is still broken after more tokens stays broken.
LONGEST_WAIT = 4


def split_text(
    decode: Callable[[list[int]], str], before: Sequence[int], token_ids: Sequence[int]
) -> tuple[str, ...]:
    """The text that each token adds. A character spread over several tokens goes to the last of them."""
    context = list(before[-CONTEXT_TOKENS:])
    waiting: list[int] = []
    pieces = []
    for position, token_id in enumerate(token_ids, start=1):
        waiting.append(token_id)
        known, text = decode(context), decode(context + waiting)
        if text.endswith(HALF_A_CHARACTER) and len(waiting) < LONGEST_WAIT and position < len(token_ids):
            pieces.append("")
            continue
        if text.startswith(known):
            pieces.append(text[len(known) :])
        else:
            # The new bytes completed a character that the context had begun.
            pieces.append(text[len(known.rstrip(HALF_A_CHARACTER)) :])
        context, waiting = (context + waiting)[-2 * CONTEXT_TOKENS :], []
    return tuple(pieces)


def ready(tokenizer: Any) -> Any:
    """A `tokenizers.Tokenizer` with no padding or truncation. From 1.0, only a compiled one can encode."""
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer

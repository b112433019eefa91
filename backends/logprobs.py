"""Turns the logprobs that an engine lists into scores."""

from collections.abc import Callable, Collection, Mapping, Sequence

from .chat import has_media
from .pieces import CONTEXT_TOKENS
from .values import TOP_CHOICES, Choice, Distribution, Request, TokenScore


def has_raw_logits(request: Request, neutral_options: Collection[str] = ()) -> bool:
    """Whether prompt logprobs are valid: no logits processor applies, and the ids are all of the prompt."""
    return not (request.min_tokens or has_media(request.prompt)) and request.options.keys() <= set(
        neutral_options
    )


def read_scores(
    rows: Sequence[Mapping[int, float]],
    prompt_ids: Sequence[int],
    token_ids: Sequence[int],
    pieces: Callable[[Sequence[int], Sequence[int]], Sequence[str]],
) -> list[TokenScore]:
    """`rows` hold the listed logprobs, by id, at each of `token_ids`."""
    sequence = [*prompt_ids, *token_ids]
    scores = []
    for position, (row, token_id) in enumerate(zip(rows, token_ids, strict=False), start=len(prompt_ids)):
        before = sequence[max(position - CONTEXT_TOKENS, 0) : position]
        best = sorted(row, key=row.__getitem__, reverse=True)[:TOP_CHOICES]
        top = tuple(Choice(token_id=id_, piece=pieces(before, [id_])[0], logprob=row[id_]) for id_ in best)
        scores.append(
            TokenScore(logprob=row.get(token_id, min(row.values())), top=top, exact=token_id in row)
        )
    return scores


def read_distributions(
    rows: Sequence[Mapping[int, float]], token_ids: Sequence[int], count: int
) -> list[Distribution]:
    return [Distribution.of_row(row, token_id, count) for row, token_id in zip(rows, token_ids, strict=False)]


def scorable(
    prompt_ids: Sequence[int], token_ids: Sequence[int], longest_prompt: int | None, size: int | None
) -> list[int]:
    """As many of the tokens as can go into a prompt: those within the context and the vocabulary."""
    fitting = list(token_ids if longest_prompt is None else token_ids[: longest_prompt - len(prompt_ids)])
    invalid = [index for index, id_ in enumerate(fitting) if id_ < 0 or (size is not None and id_ >= size)]
    return fitting[: min(invalid, default=None)]

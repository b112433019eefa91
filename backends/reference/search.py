"""What the search may vary in the reference decoder."""

from collections.abc import Mapping, Sequence

from ..search import Options, SearchSpace
from ..values import Choice


def _request_options(said: Choice, unsaid: Choice) -> Mapping[str, Options]:
    return {
        "repetition-penalty": {"repetition_penalty": 1.5},
        "frequency-penalty": {"frequency_penalty": 1.5},
        "presence-penalty": {"presence_penalty": 1.5},
        "bias": {"logit_bias": {str(said.token_id): -100, str(unsaid.token_id): 5}},
    }


def _cycle(token_ids: Sequence[int]) -> Options:
    bias = {str(token_id): 100 - 2 * place for place, token_id in enumerate(token_ids)}
    return {"logit_bias": bias, "frequency_penalty": 2 * len(token_ids)}


SEARCH = SearchSpace(
    methods={"ngram": ({"max_ngram": 1},), "draft": ()},
    switches=({"prefill_chunk": 8}, {"block_size": 4}, {"prefix_cache": False}, {"max_batch": 2}),
    request_options=_request_options,
    cycle=_cycle,
)

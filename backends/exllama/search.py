"""What the search may vary in ExLlama."""

from collections.abc import Mapping

from ..search import Options, SearchSpace
from ..values import Choice


def request_options(said: Choice, unsaid: Choice) -> Mapping[str, Options]:
    """These have the same names in process and over HTTP."""
    return {
        "repetition-penalty": {"repetition_penalty": 1.5},
        "frequency-penalty": {"frequency_penalty": 1.5},
        "presence-penalty": {"presence_penalty": 1.5},
        "bias": {"logit_bias": {str(said.token_id): -100, str(unsaid.token_id): 2}},
    }


SEARCH = SearchSpace(
    methods={"ngram": ({"max_ngram": 2},), "draft": ({"draft_cache_mode": "Q4"},)},
    switches=(
        {"max_chunk_size": 256},
        {"max_batch_size": 2},
        {"max_seq_len": 512},
        {"cache_mode": "Q8"},
        {"paged": False, "max_batch_size": 1},
        {"no_graphs": True},
    ),
    request_options=request_options,
)

"""What the search may vary in SGLang."""

from collections.abc import Mapping

from ..search import Options, SearchSpace
from ..values import Choice


def request_options(said: Choice, unsaid: Choice) -> Mapping[str, Options]:
    return {
        "repetition-penalty": {"repetition_penalty": 1.5},
        "frequency-penalty": {"frequency_penalty": 1.5},
        "presence-penalty": {"presence_penalty": 1.5},
        "bias": {"logit_bias": {str(said.token_id): -100, str(unsaid.token_id): 2}},
        "grammar": {"regex": "([a-z]{1,4}[0-9]? ){3,12}"},
    }


SEARCH = SearchSpace(
    methods={
        # Each variant drafts a tree.
        "ngram": ({"speculative_ngram_max_bfs_breadth": 2},),
        "draft": ({"speculative_eagle_topk": 2},),
    },
    switches=(
        {"disable_overlap_schedule": True},
        {"disable_radix_cache": True},
        {"chunked_prefill_size": 64},
        {"page_size": 16},
        {"attention_backend": "triton"},
        {"max_running_requests": 2},
        {"max_total_tokens": 2048},
    ),
    request_options=request_options,
)

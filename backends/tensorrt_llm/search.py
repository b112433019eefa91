"""What the search may vary in TensorRT-LLM."""

from collections.abc import Mapping

from ..search import Options, SearchSpace
from ..values import Choice


def _request_options(said: Choice, unsaid: Choice) -> Mapping[str, Options]:
    return {
        "repetition-penalty": {"repetition_penalty": 1.5},
        "frequency-penalty": {"frequency_penalty": 1.5},
        "presence-penalty": {"presence_penalty": 1.5},
        "banned-id": {"bad_token_ids": [said.token_id]},
        "logprobs": {"logprobs": 1},
    }


SEARCH = SearchSpace(
    # No eagle3: a head of our own making that the engine cannot load would pass for a crash of the engine's.
    methods={
        "ngram": ({"max_matching_ngram_size": 1}, {"is_public_pool": True}, {"is_use_oldest": False}),
        "draft": ({"max_concurrency": 2},),
    },
    switches=(
        {"disable_overlap_scheduler": True},
        {"cuda_graph_config": None},
        {"cuda_graph_config": {"enable_padding": True}},
        {"kv_cache_config": {"enable_block_reuse": False}},
        {"enable_chunked_prefill": True, "max_num_tokens": 128, "max_batch_size": 8},
        {"max_batch_size": 2},
    ),
    request_options=_request_options,
)

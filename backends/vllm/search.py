"""What the search may vary in vLLM."""

from collections.abc import Mapping, Sequence

from ..search import Options, SearchSpace
from ..values import Choice


def request_options(said: Choice, unsaid: Choice) -> Mapping[str, Options]:
    """These have the same names in process and over HTTP."""
    word = said.piece.strip()
    return {
        "repetition-penalty": {"repetition_penalty": 1.5},
        "frequency-penalty": {"frequency_penalty": 1.5},
        "presence-penalty": {"presence_penalty": 1.5},
        "bias": {"logit_bias": {str(said.token_id): -100}},
        "allowed-ids": {"allowed_token_ids": sorted({said.token_id, unsaid.token_id})},
        "kept-stop": {"include_stop_str_in_output": True},
        "grammar": {"structured_outputs": {"regex": "([a-z]{1,4}[0-9]? ){3,12}"}},
        **({"banned-word": {"bad_words": [word]}} if word else {}),
    }


def cycle(token_ids: Sequence[int]) -> Options:
    """With speculation, vLLM refuses the bias that would fix their order."""
    return {"allowed_token_ids": sorted(set(token_ids)), "frequency_penalty": 2.0}


SEARCH = SearchSpace(
    methods={
        "ngram": ({"prompt_lookup_min": 2, "prompt_lookup_max": 5},),
        "draft": ({"max_model_len": 48},),
        "eagle": ({"max_model_len": 48},),
        "eagle3": (),
        "medusa": (),
    },
    switches=(
        {"enable_chunked_prefill": True, "max_num_batched_tokens": 48, "max_num_seqs": 8},
        {"enable_prefix_caching": False},
        {"async_scheduling": False},
        # The default block has 16, 64 or 128 tokens, by release and device.
        {"max_model_len": 256, "num_gpu_blocks_override": 12, "block_size": 32},
        {"block_size": 32},
    ),
    request_options=request_options,
    cycle=cycle,
)

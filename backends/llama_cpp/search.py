"""What the search may vary in llama.cpp."""

from collections.abc import Mapping

from ..search import Options, SearchSpace
from ..values import Choice


def request_options(said: Choice, unsaid: Choice) -> Mapping[str, Options]:
    return {
        "repetition-penalty": {"repeat_penalty": 1.5},
        "frequency-penalty": {"frequency_penalty": 1.5},
        "presence-penalty": {"presence_penalty": 1.5},
        "dry": {"dry_multiplier": 2.0, "dry_allowed_length": 1},
        "bias": {"logit_bias": [[said.token_id, False], [unsaid.token_id, 2.0]]},
        "grammar": {"grammar": 'root ::= ([a-z]{1,4} [0-9]? " "){3,12}'},
        "logprobs": {"n_probs": 1},
    }


SEARCH = SearchSpace(
    methods={
        "ngram": ({"spec_ngram_simple_size_n": 2},),
        "draft": ({"spec_draft_p_min": 0.3}, {"spec_draft_n_min": 2}),
        "ngram-map-k": ({"spec_ngram_map_k_size_n": 1},),
        "ngram-mod": ({"spec_ngram_mod_n_match": 2, "spec_ngram_mod_n_min": 1},),
        "ngram-cache": (),
    },
    switches=(
        {"cache_prompt": True, "cache_ram": 64},
        {"batch_size": 32, "ubatch_size": 16},
        {"kv_unified": True},
        {"flash_attn": "on"},
        {"parallel": 1},
        {"ctx_size": 1024},
    ),
    request_options=request_options,
)

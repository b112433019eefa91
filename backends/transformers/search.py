"""What the search may vary in transformers."""

from collections.abc import Mapping, Sequence

from ..search import Options, SearchSpace
from ..values import Choice

# Our own default is a constant schedule with no threshold; the first of these is transformers' default.
_SCHEDULES = (
    {"assistant_confidence_threshold": 0.4},
    {"num_assistant_tokens_schedule": "heuristic"},
    {"num_assistant_tokens_schedule": "heuristic_transient"},
)


def _request_options(said: Choice, unsaid: Choice) -> Mapping[str, Options]:
    return {
        "repetition-penalty": {"repetition_penalty": 1.5},
        "prompt-penalty": {"encoder_repetition_penalty": 1.5},
        "no-repeat": {"no_repeat_ngram_size": 2},
        "banned-word": {"bad_words_ids": [[said.token_id]]},
        "suppress": {"suppress_tokens": [said.token_id]},
        "suppress-first": {"begin_suppress_tokens": [said.token_id]},
        "bias": {"sequence_bias": [[[said.token_id, unsaid.token_id], 20.0]]},
        "forced-end": {"forced_eos_token_id": unsaid.token_id},
        "length-penalty": {"exponential_decay_length_penalty": [2, 1.3]},
        "guidance": {"guidance_scale": 1.5},
    }


def _cycle(token_ids: Sequence[int]) -> Options:
    pairs = zip(token_ids, (*token_ids[1:], token_ids[0]), strict=True)
    return {"sequence_bias": [[[token_ids[0]], 50.0], *([list(pair), 100.0] for pair in pairs)]}


SEARCH = SearchSpace(
    methods={"ngram": ({"max_matching_ngram_size": 1},), "draft": _SCHEDULES, "early_exit": _SCHEDULES},
    switches=(
        {"attn_implementation": "eager"},
        {"prefill_chunk_size": 8},
        {"cache_implementation": "dynamic"},
    ),
    request_options=_request_options,
    cycle=_cycle,
)

"""The keys of a case, and how to tell a mistaken key from a dataset's own metadata."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from specparity.backends.errors import did_you_mean
from specparity.cases.checks import FieldError, checked, shown

SCHEMA = 1
PROMPT_KEYS = ("prompt", "messages", "prompt_ids")
CASE_KEYS = (
    "id",
    *PROMPT_KEYS,
    "max_tokens",
    "min_tokens",
    "stop",
    "stop_token_ids",
    "ignore_eos",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "n",
    "logprobs",
    "stream",
    "join_after",
    "abort_after",
    "preempt_after",
    "wave",
    "options",
    "schema",
)

# What engines and other tools call the same things.
SYNONYMS = {
    "eos_token_id": "stop_token_ids",
    "extra_body": "options",
    "input_ids": "prompt_ids",
    "max_length": "max_tokens",
    "max_new_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "min_length": "min_tokens",
    "min_new_tokens": "min_tokens",
    "n_predict": "max_tokens",
    "num_predict": "max_tokens",
    "prompt_token_ids": "prompt_ids",
    "random_seed": "seed",
    "sampling_params": "options",
    "stop_ids": "stop_token_ids",
    "stop_sequences": "stop",
    "stop_strings": "stop",
    "stop_tokens": "stop_token_ids",
    "stop_words": "stop",
    "streaming": "stream",
    "temp": "temperature",
}

_COMMON_OPTIONS = (
    *("max_completion_tokens", "frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias"),
    *("response_format", "tool_choice", "chat_template_kwargs", "structured_outputs", "reasoning_effort"),
)
# Ignoring one of these would test another request than the one that the user wrote.
_ENGINE_OPTION = re.compile(
    r"""best_of | do_sample | num_beams | use_beam_search | beam_width | echo | suffix
      | top_a | typical_p | tfs_z | mirostat\w* | dry_\w+ | xtc_\w+ | \w+_penalty
      | no_repeat_ngram_size | guidance_scale | logit_bias | logits_processors
      | bad_words\w* | allowed_token_ids | suppress_tokens | sequence_bias
      | (top|prompt)_logprobs | n_probs | response_format | structured_outputs | guided_\w+
      | json_schema | grammar | tools | tool_choice | parallel_tool_calls | reasoning_effort
      | chat_template\w* | add_generation_prompt | continue_final_message
      | (add|skip|spaces_between)_special_tokens | include_stop_str_in_output
      | truncate_prompt_tokens | cache_salt | cache_prompt | truncation_side | logprob_token_ids
      | documents | mm_processor_kwargs | media_io_kwargs
      | functions | function_call | thinking_token_budget | include_reasoning | enable_thinking
      | reasoning_format | separate_reasoning | repetition_detection | watermarking | stream_interval
      | vllm_xargs | ebnf | structural_tag | stop_regex | no_stop_trim | lora_path | custom_logit_processor
      | samplers | repeat_last_n | dynatemp_\w+ | top_n_sigma | speculative\.\w+""",
    re.VERBOSE,
)


def check_schema(value: object) -> None:
    if value is not None and checked("schema", value) > SCHEMA:
        raise FieldError(
            f"This is schema {shown(value)}, and this specparity reads schema {SCHEMA}. "
            "Upgrade it with `pip install --upgrade specparity`.",
            "schema",
        )


def letters(word: str) -> str:
    """What is left of a word without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", word).lower())


def near_miss(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is a typo of.

    Stricter than `did_you_mean`, since a match stops the run: `topic` is no typo of `top_k`.
    """
    typed = letters(word)
    matches = []
    for choice in choices:
        meant = letters(choice)
        allowed = 0 if len(meant) <= 2 else 1 if len(meant) <= 8 else 2
        if abs(len(typed) - len(meant)) <= allowed:
            shared = sum(block.size for block in SequenceMatcher(None, typed, meant).get_matching_blocks())
            slips = max(len(typed), len(meant)) - shared
            if slips <= allowed:
                matches.append((slips, choice))
    return min(matches)[1] if matches else None


def misspelt_key(keys: Iterable[str], known: Sequence[str]) -> str | None:
    """The end of an error's sentence. For objects in which others are free to add keys of their own."""
    for key in keys:
        if key not in known and (meant := near_miss(key, known)):
            return f"the unknown key {shown(key)}. Did you mean {meant!r}?"
    return None


def is_engine_option(key: str) -> bool:
    return bool(_ENGINE_OPTION.fullmatch(key))


@lru_cache(maxsize=1024)
def mistake_in(key: str) -> str | None:
    """What is wrong with a key that is not a case key, or None if it looks like metadata."""
    if _ENGINE_OPTION.fullmatch(key.lower()):
        return (
            f"{shown(key)} is an engine's own option. Put it under 'options', "
            f'as in "options": {{"{key}": ...}}.'
        )
    meant = SYNONYMS.get(key.lower()) or near_miss(key, (*CASE_KEYS, *_COMMON_OPTIONS))
    return f"Unknown key {shown(key)}. Did you mean {meant!r}?" if meant else None


def unknown_key(key: object) -> FieldError:
    word = key if isinstance(key, str) else shown(key)
    advice = did_you_mean(word, CASE_KEYS) or f" The keys are: {', '.join(CASE_KEYS)}."
    return FieldError(mistake_in(word) or f"Unknown key {shown(key)}.{advice}", word)

"""Turns a request and the engine's options into the arguments that both sides give `generate`."""

from collections.abc import Mapping
from typing import Any

from ..chat import decoding_options
from ..errors import UsageError, did_you_mean
from ..values import Request, Vocabulary, stop_ids
from .standalone import generate_keys, sort_options

# The harness checks outputs against the case's own keys, so these may not be set behind its back.
_SET_ELSEWHERE = {
    "max_new_tokens": "the case's max_tokens",
    "max_length": "the case's max_tokens",
    "max_time": "the case's max_tokens",
    "min_new_tokens": "the case's min_tokens",
    "min_length": "the case's min_tokens",
    "stop_strings": "the case's stop",
    "eos_token_id": "the case's stop_token_ids and ignore_eos",
    "do_sample": "the case's temperature",
    "temperature": "the case's temperature",
    "top_p": "the case's top_p",
    "top_k": "the case's top_k",
    "streamer": "the case's stream",
    "prompt_lookup_num_tokens": "--spec",
    "assistant_model": "--spec",
    "assistant_early_exit": "--spec",
    "use_mtp": "--spec",
    "speculation_type": "--spec",
}
_LEAVE_LOGITS_ALONE = {"use_cache", "cache_implementation", "cache_config", "prefill_chunk_size"}
# None would bring the checkpoint's EOS back, so "no EOS" is an id that cannot be emitted.
_NO_TOKEN = 2**31 - 1


def check_options(options: Mapping[str, Any], allowed: tuple[str, ...] = ()) -> None:
    import transformers

    known = generate_keys() if options else set()
    for key in options:
        if key in allowed:
            continue
        if key in _SET_ELSEWHERE:
            raise UsageError(f"The option {key!r} is set by {_SET_ELSEWHERE[key]}. Use that instead.")
        if key not in known:
            raise UsageError(
                f"`generate` has no option {key!r} in transformers {transformers.__version__}."
                + (did_you_mean(key, known) or " Remove it, or choose another release with --python.")
            )


class EngineOptions:
    """`--engine` options, sorted by where they go."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.device: str | None = options.get("device")
        self.loading, self.generation = sort_options(options)
        self.changes_logits = not self.generation.keys() <= _LEAVE_LOGITS_ALONE
        chunk = self.generation.get("prefill_chunk_size")
        self.boundaries = {"prefill chunk": chunk} if type(chunk) is int else {}
        check_options(self.generation)
        if self.loading.keys() & {"dtype", "torch_dtype"}:
            raise UsageError("Give the dtype with --dtype, not --engine.")


def for_request(request: Request, vocabulary: Vocabulary) -> dict[str, Any]:
    """As JSON-like data, with the seed among them."""
    keywords: dict[str, Any] = {
        "input_ids": list(request.prompt_ids),
        "max_new_tokens": request.max_tokens,
        "do_sample": request.temperature > 0,
        "eos_token_id": list(stop_ids(request, vocabulary)) or [vocabulary.size or _NO_TOKEN],
    }
    if request.temperature > 0:
        top_k = max(request.top_k or 0, 0)
        keywords |= {"temperature": float(request.temperature), "top_p": request.top_p or 1.0, "top_k": top_k}
    optional = {
        "min_new_tokens": request.min_tokens or None,
        "stop_strings": list(request.stop) or None,
        "seed": request.seed,
        "min_p": request.min_p if request.temperature else None,
    }
    return (
        keywords
        | {key: value for key, value in optional.items() if value is not None}
        | decoding_options(request)
    )

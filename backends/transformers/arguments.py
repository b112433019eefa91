"""Turns a request and the engine's options into the arguments that both sides give `generate`."""

import inspect
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, did_you_mean
from ..values import Request, Vocabulary, stop_ids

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
_TENSOR_OPTIONS = ("negative_prompt_ids", "negative_prompt_attention_mask")


def generate_keys() -> set[str]:
    """The keywords that this release's `generate` takes."""
    from transformers import GenerationConfig, GenerationMixin

    return {*vars(GenerationConfig()), *inspect.signature(GenerationMixin.generate).parameters} - {"kwargs"}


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
        known = generate_keys()
        self.device: str | None = options.get("device")
        self.generation = {key: value for key, value in options.items() if key in known}
        self.loading = {key: value for key, value in options.items() if key not in known and key != "device"}
        self.changes_logits = not self.generation.keys() <= _LEAVE_LOGITS_ALONE
        chunk = self.generation.get("prefill_chunk_size")
        self.boundaries = {"prefill chunk": chunk} if type(chunk) is int else {}
        check_options(self.generation)
        if self.loading.keys() & {"dtype", "torch_dtype"}:
            raise UsageError("Give the dtype with --dtype, not --engine.")


def for_request(
    request: Request, options: EngineOptions, vocabulary: Vocabulary, tokenizer: Any, device: Any
) -> dict[str, Any]:
    import torch

    input_ids = torch.tensor([request.prompt_ids], device=device)
    keywords: dict[str, Any] = {
        "input_ids": input_ids,
        "attention_mask": torch.ones_like(input_ids),
        "max_new_tokens": request.max_tokens,
        "do_sample": request.temperature > 0,
        # None would bring the checkpoint's EOS back, so "no EOS" is an id that cannot be emitted.
        "eos_token_id": list(stop_ids(request, vocabulary)) or [vocabulary.size or len(tokenizer)],
    }
    if request.temperature > 0:
        top_k = max(request.top_k or 0, 0)
        keywords |= {"temperature": float(request.temperature), "top_p": request.top_p or 1.0, "top_k": top_k}
    if request.min_tokens:
        keywords["min_new_tokens"] = request.min_tokens
    if request.stop:
        keywords |= {"stop_strings": list(request.stop), "tokenizer": tokenizer}
    keywords |= options.generation | dict(request.options)
    for key in _TENSOR_OPTIONS:
        if keywords.get(key) is not None:
            keywords[key] = torch.tensor(keywords[key], device=device).reshape(1, -1)
    return keywords


class CollectingStreamer:
    """Keeps what `generate` streams: the prompt, then the output."""

    def __init__(self) -> None:
        self.token_ids: list[int] = []

    def put(self, value: Any) -> None:
        self.token_ids += value.flatten().tolist()

    def end(self) -> None:
        return

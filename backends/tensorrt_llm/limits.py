"""What TensorRT-LLM does not do with speculation. Some releases say so, and others go on in silence."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ..checkpoint import Checkpoint
from ..errors import RefusedError
from ..values import Request, Spec
from .speculation import DecodingPlan

_FORCED = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"
_RELAXED = "use_relaxed_acceptance_for_thinking"
# Each with its neutral value. The default sampler took these in silence until the 1.3 candidates.
_PENALTIES = {
    "repetition_penalty": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "no_repeat_ngram_size": 0,
}
# With these, a one-model engine that has no check of its own either ignores the option or dies of it.
_BEYOND_ONE_MODEL = {
    **dict.fromkeys(("bad", "bad_token_ids", "embedding_bias", "logprobs", "prompt_logprobs")),
    **dict.fromkeys(("min_p", "return_context_logits", "return_generation_logits"), 0),
    **_PENALTIES,
}
# Narrow, because a fault in a forward pass reaches each request as the same RequestError.
_DECLINES = re.compile(
    r"not supported (with|in)|(does not|only) supports?\b|should not exceed|disable speculative decoding"
    r"|NotImplementedError|validation errors? for"
)


def declines(message: str) -> bool:
    return bool(_DECLINES.search(message))


def refuse_spec(spec: Spec, speculation: DecodingPlan, target: Checkpoint) -> None:
    if spec.method == "eagle":
        raise RefusedError("TensorRT-LLM runs EAGLE-3 heads only. For one of those, use eagle3.")
    if speculation.kinds == ("mtp",) and speculation.drafter is None:
        # For some architectures only the weights show them, and the engine fills in the config's key.
        names = [*(key for key, value in target.text_config().items() if value), *target.weight_names()]
        if not any("nextn" in name or "mtp" in name for name in names):
            raise RefusedError("The model has no MTP layers, by its config and the names of its weights.")
    for name, on in ((_RELAXED, speculation.fields.get(_RELAXED)), (_FORCED, os.environ.get(_FORCED))):
        if on and on != "0":
            raise RefusedError(f"{name} changes the output by design, so there is no parity to check.")


def silent_limit(request: Request, decoding: Any, arguments: Any) -> str | None:
    """Why the speculative side would not do as asked, where the release would not say so itself."""
    if request.temperature and hasattr(arguments, "enable_mixed_sampler"):
        if request.temperature != 1 or (request.top_k or 0) > 0:
            return "A release as old as this may ignore the temperature and top_k."
        if not arguments.enable_mixed_sampler:
            return "This release samples by request only with --engine enable_mixed_sampler=true."
    fields = type(decoding).model_fields
    # The setting came with the engine's own checks.
    if "enable_penalty" in fields:
        return None
    if not decoding.spec_dec_mode.without_logits():
        ignored = _in_use(request, _PENALTIES)
        if ignored and getattr(arguments, "sampler_type", None) != "TRTLLMSampler":
            return f"A release as old as this may ignore {ignored[0]} on both sides."
        return None
    if unheeded := ["min_tokens"] if request.min_tokens else _in_use(request, _BEYOND_ONE_MODEL):
        return f"This release has no {unheeded[0]} where the drafter runs inside the target's engine."
    switch = fields.get("allow_advanced_sampling")
    retired = switch and (switch.json_schema_extra or {}).get("status") == "deprecated"
    if request.temperature and not (retired or (switch and decoding.allow_advanced_sampling)):
        advice = " Add allow_advanced_sampling=true to the spec." if switch else ""
        return f"This method decodes greedily here, whatever the temperature.{advice}"
    return None


def _in_use(request: Request, neutral: Mapping[str, Any]) -> list[str]:
    return [key for key, off in neutral.items() if request.options.get(key) not in (None, off)]

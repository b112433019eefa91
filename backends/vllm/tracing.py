"""Shows the target's passes to `backends.tracing`. A prefill of the same tokens stands for plain decoding."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import tracing
from ..activations import ForwardPass, Listener, recording
from ..standalone import Json
from ..values import Trace
from .standalone import own_scheduler
from .stepping import run_wave


def trace(llm: Any, request: Json, token_ids: Sequence[int]) -> Trace | None:
    """The request runs alone. Hooks do not reach another process, a compiled model or a captured graph."""
    config = llm.llm_engine.vllm_config
    is_one_process = own_scheduler(llm) is not None and config.parallel_config.world_size == 1
    if not (is_one_process and config.model_config.enforce_eager):
        return None
    (model,) = llm.apply_model(lambda model: model)

    def run(request: Json, listener: Listener) -> list[int]:
        llm.reset_prefix_cache()
        with recording(model, _describe, listener):
            (reply,) = run_wave(llm, [request], lambda _: False)
        return list(reply.choices[0].token_ids)

    prefill = {"prompt": [*request["prompt"], *token_ids[:-1]], "params": {"max_tokens": 1, "temperature": 0}}
    return tracing.trace(
        request["prompt"],
        token_ids,
        config.model_config.dtype,
        lambda listener: run(prefill, listener),
        lambda listener: run(request, listener),
    )


def _describe(keywords: Mapping[str, Any]) -> ForwardPass | None:
    if keywords.get("input_ids") is None:
        return None
    token_ids = keywords["input_ids"].tolist()
    positions = keywords["positions"].flatten()[-len(token_ids) :].tolist()
    return ForwardPass(start=positions[0], token_ids=token_ids, positions=positions, all_rows=len(token_ids))

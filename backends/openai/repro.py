"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..http.answers import concurrency_of, script_urls
from ..logprobs import has_raw_logits
from ..repro import constants, source_of
from ..values import ModelInfo, Request, Setup, Spec
from ..vllm.speculation import speculative_config
from . import standalone
from .bodies import EXTENSIONS, TRTLLM_SERVE, make_body, serve_arguments, speculation_flags, trtllm_body


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    launches, is_trtllm = setup.serve_arguments is not None, model.engine_version.startswith(TRTLLM_SERVE)
    head = constants(
        **({"LAUNCH": _launch(setup, spec)} if launches else script_urls(setup)),
        NAME=None if launches else setup.model or None,
        CONCURRENCY=concurrency_of(setup.options),
        EXTENSIONS={} if is_trtllm else EXTENSIONS,
        LONGEST_PROMPT=model.context_length and model.context_length - 1,
        WAVES=[[_body(request, setup, is_trtllm) for request in wave] for wave in waves],
        PROMPT_IDS=[request.prompt_ids for request in waves[-1]],
    )
    if any(request.aborted_of or request.n > 1 for wave in waves for request in wave):
        return None
    # Prompt logprobs leave the logits processors out.
    unscored = () if all(has_raw_logits(r, model.neutral_options) for r in waves[-1]) else ("regrets",)
    code = source_of(standalone, without=("decode", "counters", "regrets") if is_trtllm else unscored)
    return f"{head}{code}reach = reach_by_{'launch' if launches else 'url'}\n"


def _body(request: Request, setup: Setup, is_trtllm: bool) -> dict[str, Any]:
    _, body = (
        trtllm_body(request, "", stream=request.stream, ids="tokenizer" in setup.options)
        if is_trtllm
        else make_body(request, "", {}, stream=request.stream)
    )
    return {key: value for key, value in body.items() if key != "model"}


def _launch(setup: Setup, spec: Spec) -> dict[str, Any]:
    model, drafter = (
        f"<bundle>{name[1:]}" if name.startswith("./") else name for name in (setup.model, spec.model or "")
    )
    return {
        "arguments": serve_arguments(replace(setup, model=model)),
        "speculation": speculation_flags(speculative_config(replace(spec, model=drafter or None))),
        "folder": setup.serve_folder or "",
    }

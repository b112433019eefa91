"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence
from typing import Any

from ..http.answers import concurrency_of, script_urls
from ..logprobs import has_raw_logits
from ..repro import constants, source_of
from ..standalone import NO_TF32
from ..values import ModelInfo, Request, Setup, Spec
from . import bodies, settings, standalone


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    if setup.spec_url:
        head = constants(**script_urls(setup), CONCURRENCY=concurrency_of(setup.options))
    else:
        arguments = settings.engine_arguments(setup, model.engine_version, setup.env)
        arguments |= model.changed_defaults
        variables = settings.FOR_DRAFTER | (NO_TF32 if setup.dtype == "float32" else {})
        speculation = settings.speculation_arguments(spec)
        head = constants(ARGUMENTS=arguments, SPECULATION=speculation, VARIABLES=variables)
    head += constants(
        WAVES=[list(map(_item, wave)) for wave in waves],
        ALONE=setup.spec_url is not None and setup.plain_url is None,
        LONGEST_PROMPT=model.context_length,
    )
    return f"{head}{source_of(standalone)}start = {'OverHttp' if setup.spec_url else 'InProcess'}\n"


def _item(request: Request) -> dict[str, Any]:
    body = {"input_ids": request.prompt_ids, "sampling_params": bodies.sampling_params(request)}
    return {
        "body": body,
        "stream": request.stream,
        "raw_logits": has_raw_logits(request, bodies.NEUTRAL_OPTIONS),
    }

"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence

from ..http.answers import concurrency_of, script_urls
from ..logprobs import has_raw_logits
from ..repro import constants, source_of
from ..values import ModelInfo, Request, Setup, Spec
from . import plans, standalone, tabby_standalone
from .options import spare_tokens
from .tabby_bodies import make_body


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    spare = spare_tokens(setup.options)
    if setup.spec_url:
        return constants(
            **script_urls(setup),
            CONCURRENCY=concurrency_of(setup.options),
            SPARE=spare,
            WAVES=[
                [make_body(request, spare, stream=request.stream)[1] for request in wave] for wave in waves
            ],
        ) + source_of(tabby_standalone)
    if plans.method_of(spec) not in plans.METHODS:
        return None
    target = plans.target_plan(setup, setup.model, (model.context_length or 0) + spare)
    return constants(
        TARGET=target,
        DRAFTER=spec.model and plans.drafter_plan(target, spec, spec.model),
        ARGUMENTS={
            False: plans.generator_arguments(setup, None),
            True: plans.generator_arguments(setup, spec),
        },
        REVISION=setup.options.get("revision"),
        SPARE=spare,
        WAVES=[
            [plans.job_plan(setup, model, r) | {"raw_logits": has_raw_logits(r)} for r in wave]
            for wave in waves
        ],
    ) + source_of(standalone)

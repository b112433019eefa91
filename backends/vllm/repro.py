"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence

from ..logprobs import has_raw_logits
from ..repro import constants, source_of
from ..values import ModelInfo, Request, Setup, Spec
from . import cpu, settings, standalone, stepping
from .sampling import NEUTRAL_OPTIONS, sampling_fields, stepping_fields
from .speculation import speculative_config


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    arguments, variables = settings.given_arguments(setup)
    pins = {name: arguments.pop(name) for name in settings.WATCHED if name in arguments}
    shortened = {"max_model_len": cpu.LONGEST_CONTEXT} if model.context_length == cpu.LONGEST_CONTEXT else {}
    code = source_of(standalone)
    if any(stepping_fields(request) for wave in waves for request in wave):
        code = source_of(stepping) + "generate = generate_in_steps\n"
    return (
        constants(
            ARGUMENTS=arguments,
            VARIABLES=variables,
            SPECULATION=speculative_config(spec),
            IF_KNOWN={False: pins | settings.FOR_PLAIN, True: pins | {settings.PER_REQUEST: "detailed"}},
            ON_CPU=settings.ON_CPU | shortened,
            WAVES=[
                [
                    {
                        "prompt": r.prompt_ids,
                        "params": sampling_fields(r),
                        "raw_logits": has_raw_logits(r, NEUTRAL_OPTIONS),
                        **stepping_fields(r),
                    }
                    for r in wave
                ]
                for wave in waves
            ],
        )
        + code
    )

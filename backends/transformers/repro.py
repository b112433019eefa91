"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence

from ..checkpoint import load_options
from ..repro import constants, source_of
from ..values import ModelInfo, Request, Setup, Spec
from . import arguments, speculation, standalone


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    hub = load_options(setup.options)
    return constants(
        MODEL=setup.model,
        DTYPE=setup.dtype,
        OPTIONS=setup.options,
        HUB=hub,
        SPECULATION=speculation.plan(spec),
        DRAFTER=spec.model,
        DRAFTER_OPTIONS=speculation.drafter_options({**hub, **setup.options}),
        WAVES=[
            [{"arguments": arguments.for_request(r, model.vocabulary), "stream": r.stream} for r in wave]
            for wave in waves
        ],
    ) + source_of(standalone)

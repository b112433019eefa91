"""The engine's part of a bundle's repro.py. It needs llama-server and Python's standard library."""

from collections.abc import Sequence

from ..http.flags import as_flags
from ..repro import constants, source_of
from ..values import ModelInfo, Request, Setup, Spec
from . import standalone
from .bodies import completion_body
from .program import NAME, PATH_OPTION
from .settings import engine_options
from .speculation import speculation_options


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str:
    return constants(
        SERVER=str(setup.options.get(PATH_OPTION, NAME)),
        MODEL=setup.model,
        DRAFTER=spec.model,
        FLAGS=as_flags(engine_options(setup)),
        SPECULATION=as_flags(speculation_options(spec)),
        SPECIAL_IDS=model.vocabulary.special_ids,
        WAVES=[
            [{"body": completion_body(r), "stream": r.stream, "stop_ids": r.stop_token_ids} for r in wave]
            for wave in waves
        ],
    ) + source_of(standalone)

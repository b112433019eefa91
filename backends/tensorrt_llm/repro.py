"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence
from typing import Any

from ..logprobs import has_raw_logits
from ..repro import constants, source_of
from ..values import ModelInfo, Request, Setup, Spec
from . import settings, speculation, standalone
from .sampling import NEUTRAL_OPTIONS, sampling_fields


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    def item(request: Request) -> dict[str, Any]:
        params, raw = sampling_fields(request, model.vocabulary), has_raw_logits(request, NEUTRAL_OPTIONS)
        return {"prompt": request.prompt_ids, "params": params, "stream": request.stream, "raw_logits": raw}

    translated = speculation.translate(spec)
    return constants(
        VARIABLES=settings.VARIABLES,
        ARGUMENTS=settings.engine_arguments(setup, model.context_length or settings.LONGEST_CONTEXT),
        KINDS=translated.kinds,
        SPECULATION=translated.fields,
        DRAFTER=translated.drafter,
        K=translated.k,
        WAVES=[list(map(item, wave)) for wave in waves],
    ) + source_of(standalone)

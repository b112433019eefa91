"""All that it takes to meet a finding again."""

from dataclasses import dataclass
from typing import NamedTuple

from specparity.backends import EngineInfo, ModelInfo, Request, Setup, Spec
from specparity.cases.case import Case


class Sent(NamedTuple):
    case: Case
    request: Request
    #: False if we made the prompt up, so that it can be shared freely.
    from_user: bool


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    #: As the engine got them: tiny models and noisy copies are folders, and pinned options are in.
    setup: Setup
    spec: Spec
    #: The model as the user named it.
    model_name: str
    model: ModelInfo
    engine: EngineInfo | None
    #: The failing case with all that ran beside it and before it.
    waves: tuple[tuple[Sent, ...], ...]
    strict: bool
    #: The last that the speculative engine printed.
    log: str = ""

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


class Recurrence(NamedTuple):
    """How often a failure came again when its requests were sent again. The first sighting is not counted."""

    tries: int
    failures: int


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    #: As the engine got them: tiny models and noisy copies are folders, and pinned options are in.
    setup: Setup
    spec: Spec
    #: The model as the user named it.
    model_name: str
    model: ModelInfo
    engine: EngineInfo | None
    #: The failing case with all that ran beside it and before it or, if `isolated`, with what it needs.
    waves: tuple[tuple[Sent, ...], ...]
    #: The ids of the cases that the finding rests on. Empty if it rests on all of them.
    shown_by: tuple[str, ...] = ()
    #: Whether the failure was seen to come with `waves` alone, and to need the other requests in them.
    isolated: bool = False
    #: None if it was not tried again.
    recurrence: Recurrence | None = None
    #: The floor that an acceptance finding fell below.
    min_acceptance: float | None = None
    strict: bool
    #: The last that the speculative engine printed.
    log: str = ""

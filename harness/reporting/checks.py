"""What is judged of a spec as a whole, not of one case: its acceptance, its sampling."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from specparity.judging.verdicts import Outcome, Symptom
from specparity.known_bugs.listing import KnownBug


@dataclass(frozen=True, kw_only=True)
class Check:
    #: The key of `figures` in the spec's JSON, and the kind of the finding if the check fails.
    name: str
    #: SKIPPED for figures that are only reported.
    outcome: Outcome
    #: Why it failed or could not tell, and what to do.
    message: str = ""
    #: The figures, as lines for a terminal and as JSON.
    lines: tuple[str, ...] = ()
    figures: Mapping[str, Any] = field(default_factory=dict)
    #: The ids of the cases that it rests on, the most telling first.
    cases: tuple[str, ...] = ()
    symptoms: tuple[Symptom, ...] = ()
    #: As in a Result.
    known_bug: KnownBug | None = None
    allowed: bool = False

"""From verdicts to the outcome of a spec and of a run. A pass that tested nothing is not a pass."""

import math
from collections.abc import Collection
from typing import NamedTuple

from specparity.backends import Counters
from specparity.judging.verdicts import Outcome

# The evidence floor: one accepted token for so many cases or output tokens, until there are enough.
_CASES_PER_ACCEPTED, _TOKENS_PER_ACCEPTED, _ENOUGH_ACCEPTED = 4, 100, 50
# Where each request is counted: one case in so many must have an accepted token, until there are enough.
_CASES_PER_SPECULATED, _ENOUGH_SPECULATED = 20, 10


class Volume(NamedTuple):
    """How much one spec was asked, and how much it gave."""

    cases: int = 0
    #: Those that got an output that is not empty, or a verdict against speculation.
    answered: int = 0
    tokens: int = 0
    #: Those that have draft counters of their own, and those of them with an accepted token.
    counted: int = 0
    speculated: int = 0
    #: Those that show a known bug, which is allowed. They are not among the answered.
    allowed: int = 0

    @property
    def accepted_needed(self) -> int:
        share = max(self.answered / _CASES_PER_ACCEPTED, self.tokens / _TOKENS_PER_ACCEPTED)
        return min(math.ceil(share), _ENOUGH_ACCEPTED)


def why_unproven(counters: Counters | None, volume: Volume | None = None) -> str | None:
    """Why equal outputs would say too little about speculation, or None if they reach the evidence floor."""
    if volume and volume.allowed and 2 * volume.answered < volume.cases:
        return (
            f"Known bugs struck {volume.allowed} of {volume.cases} cases, which leaves too few to show "
            "another fault. A pass needs half. Use their workarounds, or leave those cases out."
        )
    if volume and 2 * volume.answered < volume.cases:
        return (
            f"Only {volume.answered} of {volume.cases} cases got an output; the rest were refused or came "
            "back empty. A pass needs half. Leave out the cases that the engine cannot serve."
        )
    if counters is None:
        return "Speculation is unproven: the engine gives no draft counters, so it may not have run at all."
    if not counters.drafted:
        return (
            "Nothing was drafted, so speculation was not tested. "
            "Try longer outputs, prompts that invite copying (--suite quotation), or another spec."
        )
    if not counters.accepted:
        return (
            f"None of {counters.drafted} drafted tokens was accepted, so the code that keeps a draft never "
            "ran. Try prompts that invite copying (--suite quotation), or check the drafter."
        )
    if volume and counters.accepted < volume.accepted_needed:
        return (
            f"Too few drafted tokens were accepted to test speculation: {counters.accepted}, where a pass on "
            f"these {volume.answered} cases needs {volume.accepted_needed}. "
            "Try prompts that invite copying (--suite quotation), or check the drafter."
        )
    if volume and volume.speculated < min(volume.counted / _CASES_PER_SPECULATED, _ENOUGH_SPECULATED):
        return (
            f"A draft was accepted in only {volume.speculated} of {volume.counted} cases, too few to test "
            "speculation. Try prompts that invite copying (--suite quotation), or check the drafter."
        )
    return None


def rollback_warning(counters: Counters | None) -> str | None:
    if counters is None or not counters.accepted:
        return None
    rejections = counters.drafted - counters.accepted if counters.rejections is None else counters.rejections
    if rejections:
        return None
    return (
        "No draft was rejected, so rollback was not tested. Try a worse drafter: --spec draft:error_rate=0.3."
    )


def combine(outcomes: Collection[Outcome]) -> Outcome:
    """Faults outrank doubt, and doubt outranks a pass. SKIPPED only if there is nothing else."""
    ranked = (Outcome.FAIL, Outcome.INCONCLUSIVE, Outcome.PASS)
    return next((outcome for outcome in ranked if outcome in outcomes), Outcome.SKIPPED)

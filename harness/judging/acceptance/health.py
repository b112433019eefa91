"""Whether one run's acceptance is a failure: a dead drafter, or a rate below the user's floor."""

from typing import NamedTuple

from specparity.judging.acceptance.figures import Acceptance, rate_interval
from specparity.judging.acceptance.intervals import ASSUMED_CORRELATION, TAIL, wilson
from specparity.judging.verdicts import Outcome

# These are in accepted tokens for each draft, which unlike the rate does not fall as k grows. The public
# reports' working drafters have 0.58 (MTP) to 1.4 (EAGLE-3, k=7), and their dead one has 0.
_POOR = 0.3
_NEXT_TO_NONE = 0.1
_SURELY_BELOW = 0.2
# A lookup drafts only where the text repeats, so even on prose it does better than this.
_LOW_FOR_ANY_METHOD = 0.02

# Early exit works only in a model that was trained for it, which its files do not show.
_UNTRAINED = ("gram", "suffix", "lookup", "lookahead", "early_exit")
_TRAINED = ("draft", "eagle", "mtp", "medusa", "nextn", "speculator", "standalone", "dflash", "pard")


class Ruling(NamedTuple):
    outcome: Outcome
    #: Why it is not a pass.
    message: str = ""


def is_trained(method: str | None) -> bool | None:
    """Whether a method, by any engine's name for it, drafts with trained weights. None if it is not known."""
    name = (method or "").lower()
    if any(word in name for word in _UNTRAINED):
        return False
    return any(word in name for word in _TRAINED) or None


def is_poor(acceptance: Acceptance) -> bool:
    """Too low for a working trained drafter to be the likely cause. It is a reason to look, not a verdict."""
    return acceptance.rate is not None and _per_draft(acceptance) < _POOR


def judge_drafter(acceptance: Acceptance, *, trained: bool | None, tail: float = TAIL) -> Ruling:
    """`trained` is for a trained drafter on natural prompts, and None where that is not known.

    `tail` is the most that the chance of failing a working drafter may be.
    """
    per_draft = _per_draft(acceptance)
    if trained is False or not acceptance.drafted or per_draft >= _NEXT_TO_NONE:
        return Ruling(Outcome.PASS)
    drafts = acceptance.drafted / acceptance.likely_length
    _, most = wilson(per_draft, drafts / ASSUMED_CORRELATION)
    counts = f"{acceptance.accepted:,} of {acceptance.drafted:,} drafted tokens were accepted"
    if trained and most < _SURELY_BELOW and wilson(per_draft, drafts / ASSUMED_CORRELATION, tail)[1] < _POOR:
        return Ruling(Outcome.FAIL, f"The drafter is dead: {counts}, so speculation only costs time.")
    if per_draft < _LOW_FOR_ANY_METHOD and most < _NEXT_TO_NONE:
        return Ruling(Outcome.FAIL, f"The drafter is dead: {counts}, which is too few for any method.")
    if most < _SURELY_BELOW and not trained:
        doubt = "For a trained drafter on natural prompts that is a failure; for n-grams it can be healthy."
    else:
        doubt = "The drafter may be dead, but it takes more drafts to be sure: run more or longer prompts."
    return Ruling(Outcome.INCONCLUSIVE, f"Only {counts}. {doubt}")


def judge_floor(acceptance: Acceptance, floor: float, tail: float = TAIL) -> Ruling:
    """`tail` is the most that the chance of failing a rate at the floor may be."""
    if acceptance.interval is None:
        return Ruling(Outcome.INCONCLUSIVE, f"With no drafts counted, the floor of {floor:.1%} is unchecked.")
    low, high = acceptance.interval
    if low >= floor:
        return Ruling(Outcome.PASS)
    seen = f"The acceptance rate is {acceptance.rate:.1%} ({low:.1%} to {high:.1%})"
    if rate_interval(acceptance.clusters, acceptance.likely_length, tail)[0][1] < floor:
        return Ruling(Outcome.FAIL, f"{seen}, below the floor of {floor:.1%}.")
    where = "it may be on either side of" if high >= floor else "it is likely, but not sure, to be below"
    return Ruling(
        Outcome.INCONCLUSIVE, f"{seen}, so {where} the floor of {floor:.1%}. More prompts would tell."
    )


def _per_draft(acceptance: Acceptance) -> float:
    return (acceptance.rate or 0) * acceptance.likely_length

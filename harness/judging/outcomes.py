"""From verdicts to the outcome of a spec and of a run. A pass that tested nothing is not a pass."""

from collections.abc import Collection

from specparity.backends import Counters
from specparity.judging.verdicts import Outcome


def why_unproven(counters: Counters | None) -> str | None:
    """Why equal outputs would say nothing about speculation, or None if drafts were accepted."""
    if counters is None:
        return "Speculation is unproven: the engine gives no draft counters."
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
    return None


def rollback_warning(counters: Counters | None) -> str | None:
    if counters is None or not counters.accepted:
        return None
    rejections = counters.drafted - counters.accepted if counters.rejections is None else counters.rejections
    if rejections:
        return None
    return "No draft was rejected, so rollback was not tested. Try a worse drafter: draft:error_rate=0.3."


def combine(outcomes: Collection[Outcome]) -> Outcome:
    """Faults outrank doubt, and doubt outranks a pass. SKIPPED only if there is nothing else."""
    ranked = (Outcome.FAIL, Outcome.INCONCLUSIVE, Outcome.PASS)
    return next((outcome for outcome in ranked if outcome in outcomes), Outcome.SKIPPED)

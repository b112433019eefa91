"""The stage that each planted fault is in, by the part of the decoder that it changes."""

from specparity.backends.reference.faults.fault import Fault
from specparity.judging.families import Family
from specparity.judging.stages import Stage

# The first that a path begins with counts.
_OF_PART = {
    "drafter": Stage.DRAFTING,
    "feed": Stage.VERIFICATION,
    "runner": Stage.VERIFICATION,
    "roll_back": Stage.ROLLBACK,
    "prefill": Stage.ROLLBACK,
    "preempt": Stage.ROLLBACK,
    "recall": Stage.ROLLBACK,
    "process": Stage.LOGITS_PROCESSING,
    "sampler": Stage.ACCEPTANCE,
    "frontend.at_": Stage.STOPPING,
    "frontend": Stage.OUTPUT,
}
# These are planted in one part to stand for a fault of another, or in the loop around them all.
_OF_FAMILY = {Family.ROLLBACK: Stage.ROLLBACK, Family.ENDING: Stage.STOPPING}
_OF_FAULT = {
    "nan-bonus": Stage.VERIFICATION,
    "unset-after-short-draft": Stage.VERIFICATION,
    "vocabulary-shard-unset": Stage.VERIFICATION,
    "cache-wraps": Stage.ROLLBACK,
    "caches-swapped": Stage.ROLLBACK,
    "shared-rollback": Stage.ROLLBACK,
    "neighbours-temperature": Stage.ACCEPTANCE,
}


def family_of(fault: Fault) -> Family:
    assert fault.family is not None
    return list(Family)[fault.family - 1]


def true_stage(fault: Fault) -> Stage | None:
    """None for a fault of the scheduler, which is in none of the stages."""
    by_part = (stage for path in fault.wrappers for part, stage in _OF_PART.items() if path.startswith(part))
    return _OF_FAULT.get(fault.name) or _OF_FAMILY.get(family_of(fault)) or next(by_part, None)

"""The fourteen kinds of fault, in the order of their numbers."""

from enum import Enum


class Family(Enum):
    ROLLBACK = "rollback"
    COMMIT = "commit"
    VERIFICATION = "verification"
    LOGITS = "logits"
    ENDING = "ending"
    PROCESSORS = "processors"
    BATCH = "batch"
    HISTORY = "history"
    PREFILL = "prefill"
    OVERFLOW = "overflow"
    SAMPLING = "sampling"
    DRAFTER = "drafter"
    TEXT = "text"
    RETRY = "retry"


_WORDS = {
    Family.ROLLBACK.value: "a rejection is not rolled back",
    Family.COMMIT.value: "accepted tokens are not committed",
    Family.VERIFICATION.value: "a token is dropped, doubled or wrongly accepted",
    Family.LOGITS.value: "logits are NaN or unset",
    Family.ENDING.value: "a request ends too late or too early",
    Family.PROCESSORS.value: "logits processors miss the draft",
    Family.BATCH.value: "rows of a batch are mixed up",
    Family.HISTORY.value: "an earlier request leaves state behind",
    Family.PREFILL.value: "a prefill chunk is taken for a verify step",
    Family.OVERFLOW.value: "a window or the context overflows",
    Family.SAMPLING.value: "samples are skewed",
    Family.DRAFTER.value: "the drafter is broken",
    Family.TEXT.value: "the text or the stream is mishandled",
    Family.RETRY.value: "a request never ends",
}


def describe_family(name: str) -> str:
    """A later release's report may have a family that this one lacks."""
    return _WORDS.get(name, name)

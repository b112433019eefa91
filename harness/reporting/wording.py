"""Counts, lists and long texts within a sentence."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from specparity.judging.verdicts import Verdict
from specparity.known_bugs.listing import KnownBug
from specparity.reporting.schema import ResultDoc

_OUTPUTS = {
    Verdict.IDENTICAL: "identical with and without speculation",
    Verdict.NEAR_TIE: "different only by rounding",
    Verdict.CONSISTENT: "consistent with the plain model's logprobs",
    Verdict.WRONG_TOKEN: "with a wrong token",
    Verdict.OVERRUN: "ending too late",
    Verdict.TRUNCATED: "ending too early",
    Verdict.LOGPROB_DRIFT: "with wrong logprobs",
    Verdict.BAD_RESPONSE: "with a reply that does not fit its tokens",
    Verdict.CRASH: "lost to a crash",
    Verdict.HANG: "lost to a hang",
    Verdict.DIFFERS: "different, and either sampled or with no logprobs to tell rounding from a fault",
    Verdict.REFUSED: "refused by the engine",
    Verdict.NO_BASELINE: "not judged",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], most: int = 3, separator: str = ", ") -> str:
    first = separator.join(names[:most])
    return f"{first} and {len(names) - most} more" if len(names) > most else first


def verdict_counts(results: Iterable[ResultDoc]) -> str:
    counts = Counter(result.verdict for result in results)
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common())


def describe_verdicts(counts: Mapping[str, int]) -> str:
    return "; ".join(
        f"{counts[verdict]:,} {words}" for verdict, words in _OUTPUTS.items() if counts.get(verdict)
    )


def known_bug_rows(bug: KnownBug | None) -> dict[str, str]:
    """A finding's label, as every format shows it."""
    if bug is None:
        return {}
    link = {"upstream": bug.link} if bug.link else {}
    return {"known bug": f"{bug.id}: {bug.summary}", "workaround": bug.workaround, **link}


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."

"""Counts, lists and long texts within a sentence."""

from collections import Counter
from collections.abc import Iterable, Sequence

from specparity.known_bugs.listing import KnownBug
from specparity.reporting.schema import ResultDoc


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], most: int = 3, separator: str = ", ") -> str:
    first = separator.join(names[:most])
    return f"{first} and {len(names) - most} more" if len(names) > most else first


def verdict_counts(results: Iterable[ResultDoc]) -> str:
    counts = Counter(result.verdict for result in results)
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common())


def known_bug_rows(bug: KnownBug | None) -> dict[str, str]:
    """A finding's label, as every format shows it."""
    if bug is None:
        return {}
    link = {"upstream": bug.link} if bug.link else {}
    return {"known bug": f"{bug.id}: {bug.summary}", "workaround": bug.workaround, **link}


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."

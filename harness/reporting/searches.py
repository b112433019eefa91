"""The `search` part of a report: what `fuzz` or `shrink` spent and covered."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from specparity.reporting.wording import counted, listed

_TOTALS = ("seconds", "requests", "engine_starts", "cases")
_MOST_LISTED = 24


def merge_searches(searches: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    verdicts: Counter[str] = Counter()
    covered: dict[str, list[str]] = {}
    for search in searches:
        verdicts.update(search["verdicts"])
        for topic, values in search["covered"].items():
            covered[topic] = in_order({*covered.get(topic, ()), *values})
    totals = {key: sum(search[key] for search in searches) for key in _TOTALS}
    return {**searches[0], **totals, "verdicts": dict(verdicts), "covered": covered}


def in_order(values: Iterable[str]) -> list[str]:
    """Numbers by their size, then words."""
    return sorted(
        values, key=lambda text: (0, int(text), "") if re.fullmatch(r"[-+]?\d+", text) else (1, 0, text)
    )


def describe_search(search: Mapping[str, Any]) -> Iterator[str]:
    seed = "" if search["seed"] is None else f", --seed {search['seed']}"
    yield (
        f"Tried {counted(search['cases'], 'case')} in {search['seconds']:.0f} s: "
        f"{search['requests']:,} engine requests, {search['engine_starts']} starts{seed}."
    )
    for topic, values in search["covered"].items():
        yield f"  {topic}: {listed(values, _MOST_LISTED, ' ')}"

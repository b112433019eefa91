"""vLLM's draft counters, which have the same names in process and over HTTP."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ..values import Counters, per_position


def per_request_counters(summary: Mapping[str, Any]) -> Counters:
    histogram = summary.get("acceptance_histogram") or []
    steps = _steps(summary)
    return Counters(
        drafted=summary["num_draft_tokens"],
        accepted=summary["num_accepted_draft_tokens"],
        drafts=summary.get("num_spec_steps"),
        rejections=sum(kept < drafted for drafted, kept in steps) if steps or not sum(histogram) else None,
        accepted_per_position=per_position(histogram),
    )


def per_request_steps(
    summary: Mapping[str, Any], length: int, *, may_skip: bool
) -> tuple[tuple[int, int], ...] | None:
    """vLLM lists only the steps that had a draft, so their places are known only if they fill the output."""
    steps = ((0, 0), *_steps(summary))
    # The last step is counted before it is cut short, which can make up for steps with no draft.
    if may_skip and steps[-1][1]:
        return None
    return steps if len(steps) > 1 and sum(kept + 1 for _, kept in steps) == length else None


def _steps(summary: Mapping[str, Any]) -> list[tuple[int, int]]:
    return list(zip(summary.get("per_step_drafted", ()), summary.get("per_step_accepted", ()), strict=False))


def total_counters(samples: Iterable[tuple[str, int, float]]) -> Counters | None:
    """From each series' name, position and value. A server has one series for each of its engines."""
    totals: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for name, position, value in samples:
        if "spec_decode_num_" in name:
            totals[name.partition("spec_decode_num_")[2].removesuffix("_total")][position] += int(value)
    if "draft_tokens" not in totals:
        return None
    by_place = totals["accepted_tokens_per_pos"]
    return Counters(
        drafted=totals["draft_tokens"][0],
        accepted=totals["accepted_tokens"][0],
        drafts=totals["drafts"][0] if "drafts" in totals else None,
        accepted_per_position=tuple(by_place[place] for place in sorted(by_place)),
    )

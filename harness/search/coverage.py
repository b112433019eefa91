"""What a search has exercised, and how much a new case would add to it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from specparity.backends import Counters
from specparity.cases.case import Case
from specparity.cases.ground import Ground
from specparity.cases.samples import Sample
from specparity.reporting.searches import in_order
from specparity.search import traits
from specparity.search.variant_runner import CaseOutcome

#: A topic and a value.
Feature = tuple[str, str]
_LATER = "later"
_BROKEN_OFF = "drafts that ended after this many accepted tokens"


class Coverage:
    def __init__(self) -> None:
        self._counts: Counter[Feature] = Counter()

    def novelty(self, features: Sequence[Feature], planned: Counter[Feature]) -> float:
        """`planned` counts the features of the cases that are chosen but have not run."""
        return sum(1 / (1 + self._counts[feature] + planned[feature]) for feature in features)

    def record(self, seen: CaseOutcome, ground: Ground) -> bool:
        """Whether the case showed something new."""
        output = seen.result.speculative
        length = len(output.token_ids or ()) or output.completion_tokens
        features = [
            *_of_request(seen.case, len(seen.job.request.prompt_ids), ground),
            *_of_ending(seen.case, length, output.counters, ground.k),
            *(("other requests", name) for name in traits.of_batch(seen)),
        ]
        new = any(feature not in self._counts for feature in features)
        self._counts.update(features)
        return self.record_drafts(output.counters) or new

    def record_drafts(self, counters: Counters | None) -> bool:
        if counters is None or not counters.drafts:
            return False
        reached = (counters.drafts, *counters.accepted_per_position, 0)
        features = {
            (_BROKEN_OFF, str(n)) for n, (these, more) in enumerate(pairwise(reached)) if these > more
        }
        features = features if counters.accepted_per_position else set()
        new = not features <= self._counts.keys()
        self._counts.update(features)
        return new

    def to_dict(self) -> dict[str, list[str]]:
        topics = sorted({topic for topic, _ in self._counts})
        return {topic: in_order(value for of, value in self._counts if of == topic) for topic in topics}


def foreseen(case: Case, ground: Ground) -> list[Feature]:
    """The features that a case is likely to show."""
    length = _foreseen_length(case, ground.samples)
    return [*_of_request(case, len(case.prompt_ids or ()), ground), *_of_ending(case, length, None, ground.k)]


def _of_request(case: Case, prompt_length: int, ground: Ground) -> Iterator[Feature]:
    if 0 < prompt_length <= ground.k + 2:
        yield "short prompts, in tokens", str(prompt_length)
    for name, length in ground.boundaries.items():
        if prompt_length and -2 * ground.k - 2 <= prompt_length - length <= ground.k + 1:
            yield f"prompt lengths around the {name} ({length:,})", f"{prompt_length - length:+d}"
    for name in traits.of_settings(case):
        yield "settings", name.removeprefix("options.")


def _of_ending(case: Case, length: int | None, counters: Counters | None, k: int) -> Iterator[Feature]:
    """An offset counts only if the drafts up to it were accepted, where the engine tells."""
    if not length:
        return
    if length >= (case.max_tokens or 0):
        kind = "max_tokens"
    else:
        kind = "a stop string" if case.stop else "a stop id" if case.stop_token_ids else "EOS"
    # The first token may come before any draft, and the last one after it.
    in_one_draft = length <= k + 2 and (counters is None or counters.accepted >= length - 2)
    yield f"endings by {kind}, at these offsets", str(length - 1) if in_one_draft else _LATER


def _foreseen_length(case: Case, samples: Sequence[Sample]) -> int | None:
    if not (case.stop or case.stop_token_ids):
        return case.max_tokens
    prompt = tuple(case.prompt_ids or ())
    for sample in samples:
        start = len(prompt) - len(sample.prompt_ids)
        if 0 <= start < len(sample.token_ids) and prompt == (*sample.prompt_ids, *sample.token_ids[:start]):
            text = ""
            for index in range(start, len(sample.token_ids)):
                text += sample.pieces[index]
                if sample.token_ids[index] in case.stop_token_ids or any(stop in text for stop in case.stop):
                    return index - start + 1
    return None

"""Each of the engine's logits processors, aimed at a token that would have been drafted."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from specparity.cases.case import Case
from specparity.cases.ground import LEAD, Ground, Probe
from specparity.cases.samples import Sample


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    cases = []
    for letter, sample in zip("ab" if ground.wide or ground.cheap else "a", _samples(ground), strict=False):
        options = aimed_options(ground, sample)
        cases += [replace(sample.case, id=f"{name}-{letter}", options=options[name]) for name in options]
    cases += _cycles(ground)
    if not cases:
        yield "the backend declares no request options, or gives no token ids to aim them at"
    answers = probe.decode(cases)
    yield from (case for case, answer in zip(cases, answers, strict=True) if answer)
    if declined := [case.id for case, answer in zip(cases, answers, strict=True) if not answer]:
        yield f"the plain side does not take {', '.join(declined)}"


def aimed_options(ground: Ground, sample: Sample) -> Mapping[str, Mapping[str, Any]]:
    """At a token in the middle of a draft."""
    position = next((p for p in sample.copied if p > LEAD + 1), len(sample.pieces) // 2)
    return ground.request_options(sample, position)


def _samples(ground: Ground) -> list[Sample]:
    """A short one with accepted drafts, and a longer one that repeats itself, so that penalties build up."""
    repeating = sorted(ground.samples, key=lambda sample: len(set(sample.pieces)) - len(sample.pieces))
    return [*ground.windows[:1], *repeating[:1]]


def _cycles(ground: Ground) -> Iterator[Case]:
    """Few models say a character of several tokens unasked, and a tiny one never does."""
    if not (ground.search.cycle and ground.material):
        return
    few = tuple(dict.fromkeys(reversed(ground.material[0])))[:3]
    units = {"cycle": few} | {f"character-{n}": ids for n, ids in enumerate(ground.characters, start=1)}
    for name, ids in units.items():
        if (
            room := min(4 * ground.span if ids is few else 2 * ground.span, ground.longest - 3 * len(ids))
        ) > 0:
            options = ground.search.cycle(ids)
            yield Case(id=name, prompt_ids=ids * 3, max_tokens=room, stream=ids is not few, options=options)

"""Each of the engine's logits processors, aimed at a token that would have been drafted."""

from collections.abc import Iterator
from dataclasses import replace

from specparity.cases.case import Case
from specparity.cases.ground import Ground, Probe


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    samples = sorted(ground.samples, key=lambda sample: -len(sample.copied))
    cases = []
    for letter, sample in zip("ab", samples, strict=False):
        position = next((p for p in sample.copied if p > 1), len(sample.pieces) // 2)
        options = ground.request_options(sample, position)
        cases += [replace(sample.case, id=f"{name}-{letter}", options=options[name]) for name in options]
    if not cases:
        yield "the backend declares no request options, or gives no token ids to aim them at"
    works = probe.works(cases)
    yield from (case for case, taken in zip(cases, works, strict=True) if taken)
    if declined := [case.id for case, taken in zip(cases, works, strict=True) if not taken]:
        yield f"the plain side does not take {', '.join(declined)}"

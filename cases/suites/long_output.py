"""A long output, in which a small error has time to build up, and a counter to overflow."""

from collections.abc import Iterator
from dataclasses import replace

from specparity.cases.case import Case
from specparity.cases.ground import Ground, Probe

# Each is just past a power of two. An output is decoded step by step, however large the batch.
_TOKENS, _MORE_TOKENS, _CHEAP_TOKENS = 272, 528, 1040


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    tokens = _TOKENS if ground.thrifty else _CHEAP_TOKENS if ground.wide and ground.cheap else _MORE_TOKENS
    for number, sample in enumerate(ground.samples[: 2 if ground.wide and ground.cheap else 1], start=1):
        case = replace(sample.case, id=f"output-{number}", ignore_eos=True, stream=number == 2)
        # The end of the context is another suite's.
        yield ground.budget(case, min(tokens, ground.longest - probe.length(case) - 2 * ground.span), probe)

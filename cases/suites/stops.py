"""Each kind of ending, at each offset of a draft, taken from what the plain side really says."""

from collections.abc import Iterator
from dataclasses import replace

from specparity.cases.case import Case
from specparity.cases.ground import LEAD, Ground, Probe
from specparity.cases.samples import COMBINED_ENDINGS, ENDINGS, with_prompt


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    if not ground.samples:
        yield "the plain side gave no output to take stops from"
    for letter, sample in zip("ab" if ground.wide or ground.cheap else "a", ground.windows, strict=False):
        for position in range(min(ground.span, len(sample.pieces))):
            is_inside = position == LEAD + 1 or (ground.wide and position == ground.k)
            for name, ending in {**ENDINGS, **(COMBINED_ENDINGS if is_inside else {})}.items():
                if case := ending(sample, position):
                    streamed = name == "split-string" or (name == "id" and letter == "b")
                    yield replace(case, id=f"{name}-{position}{letter}", stream=streamed)
    yield from _around_eos(ground)


def _around_eos(ground: Ground) -> Iterator[Case]:
    ended = [s for s in ground.samples if s.token_ids and s.token_ids[-1] in ground.eos_ids]
    for sample in ended[:1]:
        for offset in range(min(ground.k + 2, len(sample.token_ids))):
            case = sample.advanced(len(sample.token_ids) - 1 - offset).case
            room = min(offset + ground.k + 2, ground.longest - len(case.prompt_ids or sample.prompt_ids))
            yield replace(case, id=f"eos-{offset}", max_tokens=room)
        yield replace(sample.case, id="eos-ignored", ignore_eos=True)
    if ground.material and ground.eos_ids and ground.longest >= 8:
        text, eos = ground.filler(min(ground.longest // 4 - 1, 8)), ground.eos_ids[0]
        short = Case(prompt_ids=text, max_tokens=min(2 * ground.k + 4, ground.longest // 2))
        # An n-gram drafter proposes what followed in the prompt.
        yield replace(with_prompt(short, (*text, eos, *text)), id="eos-in-prompt")
        yield replace(with_prompt(short, (*text, eos, *text, eos)), id="prompt-ends-in-eos")

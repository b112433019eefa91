"""Prompts and outputs that end on, just before and just after each length at which something changes."""

from collections.abc import Iterator

from specparity.cases.case import Case
from specparity.cases.ground import CONTEXT, Ground, Probe

# These come round again, and the second time is not the first.
_PERIODIC = ("block", "prefill chunk", "window", "attention chunk", "state chunk")


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    if not ground.material:
        yield "it needs prompts of exact lengths, and the server cannot tokenise"
        return
    k, context = ground.k, ground.boundaries.get(CONTEXT)
    # A prompt, or what is left of it past a boundary, may be taken for a decode or a verify step.
    tails = (1, 2, k, k + 1)
    lengths = {length: f"prompt-{length}" for length in (*tails, k + 2)}
    for name, length in ground.boundaries.items():
        if length > ground.longest:
            yield f"the {name} ({length:,} tokens) is beyond the {ground.longest:,} that are tried"
        elif length != context:
            label = name.replace("'s", "").replace(" ", "-")
            bases = {label: length, f"2x-{label}": 2 * length} if name in _PERIODIC else {label: length}
            for prefix, base in bases.items():
                for offset in (-k - 2, -2, -1, 0, *tails):
                    lengths.setdefault(base + offset, f"{prefix}{offset:+d}")
    for length, name in lengths.items():
        if 0 < length < ground.longest:
            yield _case(ground, name, length, min(2 * k + 4, ground.longest - length))
    if context == ground.longest:
        yield from _end_of_context(ground, probe)


def _end_of_context(ground: Ground, probe: Probe) -> Iterator[Case]:
    k, context = ground.k, ground.longest
    for room in sorted({1, 2, k + 1, 2 * k + 3}):
        if room < context:
            yield _case(ground, f"context-{room}", context - room, room)
    # An engine may cut the output short there, or fail. Only the first gives something to compare.
    past = _case(ground, "past-context", max(context - k - 2, 1), 2 * k + 4)
    if probe.works([past]) == [True]:
        yield past


def _case(ground: Ground, name: str, length: int, max_tokens: int) -> Case:
    prompt_ids = ground.filler(length, variety=length)
    return Case(id=name, prompt_ids=prompt_ids, max_tokens=max_tokens, ignore_eos=True)

"""Prompts and outputs that end on, just before and just after each length at which something changes."""

from collections.abc import Iterator
from dataclasses import replace

from specparity.cases.case import Case
from specparity.cases.ground import CONTEXT, Ground, Probe

# These come round again, and the second time is not the first.
_PERIODIC = ("block", "prefill chunk", "window", "attention chunk", "state chunk")
_CHUNK, _LONGEST_CHUNK = "prefill chunk", 4096
_SHORT = 256


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    if not ground.material:
        yield "it needs prompts of exact lengths, and the server cannot tokenise"
        return
    for name, length in () if ground.brief else ground.boundaries.items():
        if length > ground.longest:
            yield f"the {name} ({length:,} tokens) is beyond the {ground.longest:,} that are tried"
    for length, (name, wave) in _lengths(ground).items():
        if 0 < length < ground.longest:
            yield replace(ground.filled(length, 2 * ground.k + 4, variety=length), id=name, wave=wave)
    # A cache that starts nearly empty, and wraps while drafts are being rolled back.
    if 0 < (window := ground.boundaries.get("window", 0)) <= (_SHORT if ground.cheap else _SHORT // 2):
        yield replace(ground.filled(2, window + 3 * ground.span), id="through-window")
    if ground.boundaries.get(CONTEXT) == ground.reach:
        yield from _end_of_context(ground, probe)


def _lengths(ground: Ground) -> dict[int, tuple[str, int]]:
    """Of the prompts, with each one's name and wave."""
    k, context = ground.k, ground.boundaries.get(CONTEXT)
    # A prompt, or what is left of it past a boundary, may be taken for a decode or a verify step.
    tails = (1, 2, k, k + 1)
    lengths = {length: (f"prompt-{length}", 0) for length in (*tails, k + 2)}
    for name, length in ground.boundaries.items():
        if length <= ground.longest and length != context:
            label = name.replace("'s", "").replace(" ", "-")
            bases = {label: length, f"2x-{label}": 2 * length} if name in _PERIODIC else {label: length}
            for prefix, base in bases.items():
                # Neighbours take from a step's tokens, and would move the edge of the chunk.
                alone = name == _CHUNK and base > _SHORT
                for offset in _offsets(ground, name, base, tails):
                    lengths.setdefault(base + offset, (f"{prefix}{offset:+d}", base + offset if alone else 0))
    longest = ground.reach - 4 * ground.span
    if ground.brief and context != ground.reach and max(lengths) < longest:
        lengths[longest] = f"prompt-{longest}", 0
    return lengths


def _offsets(ground: Ground, name: str, base: int, tails: tuple[int, ...]) -> tuple[int, ...]:
    """Long prompts are most of the cost, so `standard` has few."""
    if not ground.brief or base <= (_SHORT if ground.cheap else _SHORT // 2):
        return (-ground.k - 2, -2, -1, 0, *tails)
    if base <= ground.reach:
        return -2, 1, ground.k + 1
    # Serving splits prefills all the time, so one is worth even a CPU's time.
    return (ground.k + 1,) if name == _CHUNK and base <= _LONGEST_CHUNK else ()


def _end_of_context(ground: Ground, probe: Probe) -> Iterator[Case]:
    k, context = ground.k, ground.longest
    for room in sorted({1, 2, k + 1, 2 * k + 3}):
        if room < context:
            yield _case(ground, f"context-{room}", context - room, room)
    # An engine may cut the output short there, or fail. Only the first gives something to compare.
    past = _case(ground, "past-context", max(context - k - 2, 1), 2 * k + 4)
    if all(probe.decode([past])):
        yield past


def _case(ground: Ground, name: str, length: int, max_tokens: int) -> Case:
    prompt_ids = ground.filler(length, variety=length)
    return Case(id=name, prompt_ids=prompt_ids, max_tokens=max_tokens, ignore_eos=True)

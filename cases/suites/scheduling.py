"""Large and shrinking batches, and requests that join one, are aborted or are preempted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from specparity.cases.case import Case
from specparity.cases.ground import Ground, Probe
from specparity.cases.suites.processors import aimed_options

# As its requests end, the batch passes through the sizes below. vLLM captures graphs for up to 512 tokens
# a step, which 264 requests exceed with any draft.
_CROWD, _CHEAP_CROWD = 72, 264
_STAYING = 32
# Each is inside a draft for some k, and after a rejection for some drafter.
_MOMENTS = (2, 5, 9, 14)


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    if not (ground.batches or ground.brief):
        yield "the engine takes one request at a time"
    if not (ground.batches and ground.windows):
        return
    staying = [ground.budget(case, _STAYING, probe) for case in ground.short_cases(4)]
    # It has state of its own in the sampler, which must follow it through the batch.
    penalties = [o for name, o in aimed_options(ground, ground.windows[0]).items() if "penalty" in name]
    staying += [replace(staying[0], options=penalties[-1])] if penalties else []
    waves = {"crowd": _crowd(ground), "alone": staying[:1]}
    if "join_after" in ground.request_keys:
        waves["join"] = [*staying, *_joining(ground)]
    if "abort_after" in ground.request_keys:
        aborted = [replace(case, abort_after=at) for case, at in zip(staying[::-1], _MOMENTS, strict=False)]
        # The gaps are in the middle of the batch, and the requests that join are put in them.
        waves["abort"] = [staying[0], *aborted, *staying[1:], *_joining(ground, later=1)]
        waves["after-abort"] = ground.short_cases(4)
    if "preempt_after" in ground.request_keys:
        first, second, *others = staying
        waves["preempt"] = [replace(first, preempt_after=3), replace(second, preempt_after=12), *others]
    for wave, (name, cases) in enumerate(waves.items()):
        yield from (replace(case, id=f"{name}-{n}", wave=wave) for n, case in enumerate(cases, start=1))


def _crowd(ground: Ground) -> list[Case]:
    """Neighbours have different prompts, so that rows which are mixed up show."""
    size = _CHEAP_CROWD if ground.on_accelerator else _CROWD
    cases = ground.short_cases(size)
    for n in range(size) if ground.material else ():
        # These are shorter, and a trained model goes on repeating them.
        if n % (2 if ground.cheap else 4):
            cases[n] = ground.filled(8 + n % 13, 2 * ground.span, variety=n, period=2 + n % 5)
    return [
        replace(case, max_tokens=min(case.max_tokens or 1, ground.span + n * 7 % (ground.span + 1)))
        for n, case in enumerate(cases)
    ]


def _joining(ground: Ground, later: int = 0) -> Sequence[Case]:
    """A prefill of one token, or of k + 1, has the shape of its neighbours' steps."""
    if "join_after" not in ground.request_keys:
        return []
    cases = ground.short_cases(len(_MOMENTS), first=later * 2)
    if ground.material:
        cases[1::2] = [ground.filled(length, 2 * ground.span, length) for length in (ground.k + 1, 1)]
    return [replace(case, join_after=at + later) for case, at in zip(cases, _MOMENTS, strict=True)]

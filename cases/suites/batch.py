"""Requests that run beside and after one another: mixed lengths, shared prefixes, repeats, a full cache."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from specparity.cases.case import Case
from specparity.cases.ground import Ground, Probe
from specparity.cases.samples import ENDINGS

_OUTPUT = 24
# Filling a larger cache takes longer than all the other suites together.
LARGEST_FILLED_CACHE = 16384
_CROWD, _NATURAL, _SMALL_BLOCK = 8, 6, 32


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    if not ground.wide:
        return
    if not ground.batches:
        yield "the engine takes one request at a time, so they only follow one another"
    natural = [sample.case for sample in ground.samples[:_NATURAL]]
    # No two end at the same step, so the batch is rearranged again and again.
    mixed = [
        replace(case, max_tokens=max((case.max_tokens or 1) - 5 * index, 1))
        for index, case in enumerate(natural)
    ]
    stopped = [ENDINGS["id"](sample, min(2, len(sample.pieces) - 1)) for sample in ground.samples[:2]]
    waves = {
        "mixed": [*mixed, *filter(None, stopped), *_by_length(ground)],
        "prefix": _sharing_a_prefix(ground, range(3)),
        "prefix-again": [*_sharing_a_prefix(ground, range(2, 5)), *_diverging_within_a_block(ground)],
        "twins": natural[:2] * 2,
        "again": natural[:1],
        "pressure": filling_the_cache(ground),
        "after": natural[: 1 if ground.thrifty else 3],
        **_two_turns(ground, probe),
    }
    # Other suites have mixed batches and repeats too.
    for name in ("mixed", "twins", "again") if ground.thrifty else ():
        waves[name] = []
    for wave, (name, cases) in enumerate(waves.items()):
        yield from (replace(case, id=f"{name}-{n}", wave=wave) for n, case in enumerate(cases, start=1))
    if ground.batches and not (waves["pressure"] or ground.brief):
        size = f"holds {ground.cache_tokens:,} tokens" if ground.cache_tokens else "has an unknown size"
        yield (
            f"the cache {size}, so nothing was preempted; "
            f"limit it to {LARGEST_FILLED_CACHE:,} tokens with --engine"
        )


def filling_the_cache(ground: Ground, variety: int = 0) -> list[Case]:
    """Prompts that just fit together, and outputs that then do not."""
    if not ground.material or not 0 < (ground.cache_tokens or 0) <= LARGEST_FILLED_CACHE:
        return []
    block = ground.boundaries.get("block", 16)
    share = max((ground.cache_tokens or 0) // _CROWD // block, 1) * block
    length = max(min(share, (ground.longest - _OUTPUT) // block * block) - ground.k - 2, 1)
    count = (ground.cache_tokens or 0) // max(length, block) + 2
    # They differ from their first token, so that a prefix cache cannot share them.
    return [
        _case(ground, (*ground.filler(1 + n, variety + n)[:1], *ground.filler(length, variety + n, 3 + n)))
        for n in range(count)
    ]


def _by_length(ground: Ground) -> list[Case]:
    lengths = (1, ground.k + 1, 67, 200) if ground.material else ()
    return [_case(ground, ground.filler(n, variety=n)) for n in lengths if n < ground.longest]


def _sharing_a_prefix(ground: Ground, endings: range) -> list[Case]:
    if not ground.material:
        return []
    length = min(
        (1 if ground.thrifty else 2) * ground.boundaries.get("block", 16) + 3, max(ground.longest // 2, 1)
    )
    prompts = [(*ground.filler(length), *ground.filler(1 + 2 * n, variety=n + 1)) for n in endings]
    return [_case(ground, prompt) for prompt in prompts if len(prompt) < ground.longest]


def _diverging_within_a_block(ground: Ground) -> list[Case]:
    """Each matches a cached block in all but its end, or only in its start, and then goes on."""
    block = ground.boundaries.get("block", 16)
    if not ground.material or 4 * block >= ground.longest or (ground.thrifty and block > _SMALL_BLOCK):
        return []
    shared, rest = ground.filler(2 * block + 3), ground.filler(block + 2, variety=1)
    return [_case(ground, (*shared[:length], *rest)) for length in (2 * block - 1, block + 1)]


def _two_turns(ground: Ground, probe: Probe) -> dict[str, list[Case]]:
    """The second prompt holds the first output, and so hits a block that was filled during speculation."""
    block = ground.boundaries.get("block", 16)
    if not ground.material or block + 3 * _OUTPUT >= ground.reach:
        return {}
    first = ground.filled(max(block - 2 * ground.k, 2), _OUTPUT, variety=3, period=7)
    (said,) = probe.decode([first])
    if not (said and said.token_ids):
        return {}
    return {"turn": [first], "next-turn": [_case(ground, (*said.prompt_ids, *said.token_ids))]}


def _case(ground: Ground, prompt_ids: Sequence[int]) -> Case:
    room = max(min(_OUTPUT, ground.longest - len(prompt_ids)), 1)
    return Case(prompt_ids=prompt_ids, max_tokens=room, ignore_eos=True)

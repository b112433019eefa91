"""One conversation that grows, turn by turn, to the end of the context."""

from bisect import bisect_right
from collections.abc import Iterator

from specparity.cases.case import Case
from specparity.cases.ground import Ground, Probe

_OUTPUT = 64
# Doubling finds what sets in early. The even steps find what sets in late.
_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
_PLACES = ("cellar", "attic", "garage", "pantry", "office", "shed", "porch")
_THINGS = ("lamp", "rope", "kettle", "ladder", "blanket", "hammer", "basket", "mirror", "clock", "jar", "fan")
_FEWEST_TOKENS_IN_AN_EXCHANGE = 16
# Without scores, a symptom counts once about 15 outputs show it on one side, and not every wrong one does.
_OTHER_QUESTIONS = 31


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    output = min(_OUTPUT, ground.longest // 4)
    room = ground.longest - output
    # Just past a boundary too: a drafter's context is often shorter than the target's.
    past = (length + 4 * output for length in ground.boundaries.values() if room // 16 < length < room)
    targets = sorted({int(share * room) for share in _SHARES} | {min(length, room) for length in past})
    possible = range(1, room // _FEWEST_TOKENS_IN_AN_EXCHANGE + 1)
    counts = {
        bisect_right(possible, target, key=lambda count: probe.length(_turn(count))) for target in targets
    }
    if not counts - {0}:
        yield f"a context of {ground.longest} tokens holds no conversation"
    for wave, count in enumerate(sorted(counts - {0})):
        turn = _turn(count)
        yield Case(id=f"turn-{count}", messages=turn.messages, max_tokens=output, stream=True, wave=wave)
    if counts - {0} and ground.samples and not any(sample.token_ids for sample in ground.samples):
        # They share all but their ends, so a prefix cache makes them cheap.
        for variant in range(1, _OTHER_QUESTIONS + 1):
            turn = _turn(max(counts), variant)
            if probe.length(turn) <= room + output // 2:
                case_id, budget = f"turn-{max(counts)}-{variant}", output // 2
                yield Case(id=case_id, messages=turn.messages, max_tokens=budget, wave=wave + variant)


def _turn(exchanges: int, variant: int = 0) -> Case:
    """Each answer can be copied from the question, so drafts are accepted however long it has become."""
    messages = []
    for number in (*range(1, exchanges), exchanges + variant):
        things = [_THINGS[(number * step + step * step) % len(_THINGS)] for step in range(1, 6)]
        place = f"Box {number} in the {_PLACES[number % len(_PLACES)]}"
        answer = "".join(f"\n{line}. {thing}" for line, thing in enumerate(things, start=1))
        messages += [
            {"role": "user", "content": f"{place} holds: {', '.join(things)}. Make a numbered list."},
            {"role": "assistant", "content": f"{place} holds:{answer}"},
        ]
    return Case(messages=messages[:-1])

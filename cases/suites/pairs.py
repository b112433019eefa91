"""Request options two at a time: each logits processor with each ending, in a stream, and with logprobs."""

from collections.abc import Iterator
from dataclasses import replace

from specparity.cases.case import Case
from specparity.cases.ground import LEAD, Ground, Probe
from specparity.cases.samples import ENDINGS
from specparity.cases.suites.processors import aimed_options

_LISTED = 5
# For each processor, where requests run one at a time.
_FEW_ENDINGS = 2


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    if not ground.windows:
        return
    window, asks = ground.windows[0], "logprobs" in ground.request_keys
    options = {"plain": {}, **aimed_options(ground, window)}
    # A processor changes the output, so its stops are taken from what is said with it.
    samples = probe.decode([replace(window.case, options=option) for option in options.values()])
    endings = list(ENDINGS.items())
    for row, (name, sample) in enumerate(zip(options, samples, strict=True)):
        if not (sample and sample.pieces):
            continue
        count = len(endings) if ground.wide or not row else _FEW_ENDINGS
        for column in range(count):
            label, ending = endings[(row * count + column) % len(endings)]
            position = min(LEAD + 1 + (row + column) % (ground.k + 1), len(sample.pieces) - 1)
            if case := ending(sample, position):
                logprobs = _LISTED if asks and (row // 2 + column + column // 2) % 2 else None
                yield replace(case, id=f"{name}+{label}", stream=(row + column) % 2 == 1, logprobs=logprobs)
    for number, case in enumerate(ground.short_cases(4 if ground.wide else 2) if asks else ()):
        # An engine sizes its rows by the most that the batch asks for, so a batch asks for none too.
        listed = (_LISTED, 0, 1, _LISTED)[number]
        yield replace(case, id=f"logprobs-{number + 1}", logprobs=listed, wave=1 if listed else 2)

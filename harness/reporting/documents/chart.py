"""Where the bars of acceptance per position go, in the units of the page's SVG."""

from typing import NamedTuple

from specparity.reporting.gate_schema import GateSpec
from specparity.reporting.schema import SpecDoc

_LEFT, _WIDTH, _BOTTOM, _HEIGHT = 36, 284, 110, 100
_WIDEST_BAR = 26
_MOST_LABELS = 12


class Bar(NamedTuple):
    #: "baseline" or "candidate".
    side: str
    position: int
    share: float
    x: float
    y: float
    width: float
    height: float
    #: The y of each end of its interval.
    whisker: tuple[float, ...]


class Chart(NamedTuple):
    bars: list[Bar]
    #: Positions, with their x.
    labels: list[tuple[int, float]]


def acceptance_chart(spec: SpecDoc) -> Chart | None:
    """None if the engine does not count by position."""
    before = spec.baseline.acceptance if isinstance(spec, GateSpec) and spec.baseline else None
    sides = {
        side: (known.per_position, known.per_position_intervals or ())
        for side, known in (("baseline", before), ("candidate", spec.acceptance))
        if known and known.per_position
    }
    if not sides:
        return None
    count = max(len(shares) for shares, _ in sides.values())
    slot = _WIDTH / count
    width = min(0.8 * slot / len(sides), _WIDEST_BAR)
    middles = [_LEFT + slot * (place + 0.5) for place in range(count)]
    bars = []
    for offset, (side, (shares, intervals)) in enumerate(sides.items()):
        for place, share in enumerate(shares):
            x = middles[place] + width * (offset - len(sides) / 2)
            whisker = tuple(map(_y, intervals[place])) if place < len(intervals) else ()
            bars.append(Bar(side, place + 1, share, x, _y(share), width, _BOTTOM - _y(share), whisker))
    return Chart(bars, list(enumerate(middles, start=1))[:: 1 + (count - 1) // _MOST_LABELS])


def _y(share: float) -> float:
    return _BOTTOM - _HEIGHT * min(share, 1.0)

"""What is asked of a faulty decoder. A family gets the suites that reach it; the judge is not told."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from specparity.backends.reference.faults.fault import Fault
from specparity.cases.files import load_cases
from specparity.cases.selection import Selected, Selection, select

HELD_OUT = "held-out"
#: Past the longest length at which a fault is planted, and short enough to be filled in seconds.
CONTEXT = 576
_SHORT = 8


@dataclass(frozen=True)
class Workload:
    name: str
    suites: tuple[str, ...] = ()
    held_out: tuple[int, int | None] = (0, 0)
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def selection(self) -> Selection:
        cases = load_cases(Path(__file__).with_name("held_out.yaml"))[slice(*self.held_out)]
        own = [Selected(replace(case, id=f"{HELD_OUT}/{case.id}"), suite=HELD_OUT) for case in cases]
        suites = select(self.suites, ()) if self.suites else Selection((), (), ())
        return replace(suites, cases=[*suites.cases, *own])


_NATURAL = ("chat", "code", "counting", "json", "lists", "quotation", "scripts")
_ORDINARY = (Workload("smoke", ("smoke",)), Workload("natural", _NATURAL))
_UNSEEN = (Workload(HELD_OUT, held_out=(0, _SHORT)), Workload(f"more {HELD_OUT}", held_out=(_SHORT, None)))
_STOPS, _BATCH, _BOUNDARIES = (Workload(name, (name,)) for name in ("stops", "batch", "boundaries"))
_LONG, _SAMPLING = (Workload(name, (name,)) for name in ("long-context", "sampling"))
# The processors come after other requests, whose counts they might inherit.
_PROCESSORS = Workload("processors", ("smoke", "processors"))
_MIXED = Workload("greedy beside sampled", ("smoke", "sampling"))
_WINDOW = Workload("window", ("smoke",), options={"sliding_window": 32})

_AIMED = {
    5: (_STOPS,),
    6: (_PROCESSORS, _STOPS),
    7: (_BATCH, _MIXED),
    8: (_BATCH, _PROCESSORS),
    9: (_BOUNDARIES,),
    10: (_LONG, _WINDOW, _BOUNDARIES),
    11: (_SAMPLING,),
    12: (_LONG,),
    13: (_STOPS,),
    14: (_STOPS,),
}
#: These fire on ordinary prompts, or some of their members do.
_ORDINARY_FIRST = (None, 1, 2, 3, 4, 7, 12, 13, 14)

EVERY_WORKLOAD = (*_ORDINARY, *_UNSEEN, _STOPS, _PROCESSORS, _BATCH, _BOUNDARIES, _LONG, _SAMPLING, _WINDOW)
#: For an engine that is not ours. The other suites find its real bugs, which are no false alarms.
NATURAL_PROMPTS = Workload("natural prompts", ("smoke", *_NATURAL), held_out=(0, None))


def workloads_for(fault: Fault) -> list[Workload]:
    short, long = _UNSEEN if fault.held_out else _ORDINARY
    if fault.family is None:
        return [short]
    aimed = _AIMED.get(fault.family, ())
    return [short, *aimed, long] if fault.family in _ORDINARY_FIRST else [*aimed, short, long]

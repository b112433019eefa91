"""What is asked of a faulty decoder. A family gets the suites that reach it; the judge is not told."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from specparity.backends.reference.faults.fault import Fault
from specparity.cases.case import Case
from specparity.cases.files import load_cases
from specparity.cases.selection import Selected, Selection, select

HELD_OUT = "held-out"
#: Past the longest length at which a fault is planted, and short enough to be filled in seconds.
CONTEXT = 576
_SHORT = 8
_Encode = Callable[[str], Sequence[int]]


@dataclass(frozen=True)
class Workload:
    name: str
    suites: tuple[str, ...] = ()
    held_out: tuple[int, int | None] = (0, 0)
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    make: Callable[[_Encode], Iterable[Case]] | None = None

    def selection(self, encode: _Encode | None = None) -> Selection:
        cases = load_cases(Path(__file__).with_name("held_out.yaml"))[slice(*self.held_out)]
        own = [Selected(replace(case, id=f"{HELD_OUT}/{case.id}"), suite=HELD_OUT) for case in cases]
        own += [Selected(case) for case in self.make(encode)] if self.make and encode else []
        suites = select(self.suites, ()) if self.suites else Selection((), (), ())
        return replace(suites, cases=[*suites.cases, *own])


def _split_characters(encode: _Encode) -> Iterator[Case]:
    """A tiny model never says a character of several tokens. The penalty makes them take turns."""
    for character in "é€語𝄞":
        ids = [token_id for token_id in encode(character) if token_id not in encode("")]
        if len(set(ids)) > 1:
            bias = {str(token_id): 100 - 2 * place for place, token_id in enumerate(ids)}
            options = {"logit_bias": bias, "frequency_penalty": 2 * len(ids)}
            yield Case(
                id=f"character-{ord(character):x}", prompt=character * 3, max_tokens=12, options=options
            )


_NATURAL = ("chat", "code", "counting", "json", "lists", "quotation", "scripts")
_ORDINARY = (Workload("smoke", ("smoke",)), Workload("natural", _NATURAL))
_UNSEEN = (Workload(HELD_OUT, held_out=(0, _SHORT)), Workload(f"more {HELD_OUT}", held_out=(_SHORT, None)))
_STOPS, _BATCH, _BOUNDARIES = (Workload(name, (name,)) for name in ("stops", "batch", "boundaries"))
_LONG, _SAMPLING = (Workload(name, (name,)) for name in ("long-context", "sampling"))
# The processors come after other requests, whose counts they might inherit.
_PROCESSORS = Workload("processors", ("smoke", "processors"))
_MIXED = Workload("greedy beside sampled", ("smoke", "sampling"))
_WINDOW = Workload("window", ("smoke",), options={"sliding_window": 32})
_CHARACTERS = Workload("split characters", ("smoke",), make=_split_characters)

_AIMED = {
    5: (_STOPS,),
    6: (_PROCESSORS, _STOPS),
    7: (_BATCH, _MIXED),
    8: (_BATCH, _PROCESSORS),
    9: (_BOUNDARIES,),
    10: (_LONG, _WINDOW, _BOUNDARIES),
    11: (_SAMPLING,),
    12: (_LONG,),
    13: (_STOPS, _CHARACTERS),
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

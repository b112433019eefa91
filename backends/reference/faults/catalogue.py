"""Every fault by name. Importing this needs no torch."""

from ...errors import UsageError, did_you_mean
from . import (
    blocks,
    controls,
    drafting,
    endings,
    lengths,
    logits,
    neighbours,
    sampling,
    scheduling,
    state,
    text,
)
from .fault import Fault

_MODULES = (state, blocks, logits, endings, neighbours, scheduling, lengths, sampling, drafting, text)
_FOUND = [value for module in _MODULES for value in vars(module).values() if isinstance(value, Fault)]
_CONTROLS = [value for value in vars(controls).values() if isinstance(value, Fault)]

#: By family, with the controls last.
FAULTS = {fault.name: fault for fault in (*sorted(_FOUND, key=lambda fault: fault.family or 0), *_CONTROLS)}


def find_fault(name: object) -> Fault:
    if str(name) not in FAULTS:
        hint = did_you_mean(str(name), FAULTS) or f" The faults are: {', '.join(FAULTS)}."
        raise UsageError(f"There is no fault {name!r}.{hint}")
    return FAULTS[str(name)]

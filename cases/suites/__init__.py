"""The built-in suites: case files that ship with the package, and modules that fit cases to a model."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from specparity.backends.errors import UsageError, did_you_mean
from specparity.cases.case import Case
from specparity.cases.files import load_cases
from specparity.cases.ground import Ground, Probe
from specparity.cases.suites import (
    agents,
    batch,
    boundaries,
    long_context,
    long_output,
    pairs,
    processors,
    samplers,
    scheduling,
    stops,
)

SMOKE = "smoke"
#: The default. It is `smoke` and the fitted suites below, each cut to what is worth its time on the setup.
STANDARD = "standard"
ALL = "all"
#: Stands as the suite of the cases that a search makes up.
SEARCHED = "fuzz"
_FOLDER = Path(__file__).parent

#: Each yields its cases, and a remark on whatever it could not reach.
FITTED: dict[str, Callable[[Ground, Probe], Iterable[Case | str]]] = {
    "stops": stops.build,
    "processors": processors.build,
    "pairs": pairs.build,
    "boundaries": boundaries.build,
    "batch": batch.build,
    "scheduling": scheduling.build,
    "tools": partial(agents.build, "tools"),
    "reasoning": partial(agents.build, "reasoning"),
    "structured": partial(agents.build, "structured"),
    "long-output": long_output.build,
    "samplers": samplers.build,
    "long-context": long_context.build,
}
IN_STANDARD = (SMOKE, *(name for name in FITTED if name != "long-context"))


def suite_names() -> list[str]:
    return [*sorted(path.stem for path in _FOLDER.glob("*.yaml")), *FITTED]


def expand(names: list[str]) -> list[str]:
    """The suites that `names` stand for, once each. `standard` stays as it is."""
    known = [STANDARD, *suite_names()]
    for name in names:
        if name not in (*known, ALL):
            raise UsageError(
                f"There is no suite {name!r}.{did_you_mean(name, known)} "
                f"The suites are: {', '.join(known)}, {ALL}. A file of cases goes with --cases."
            )
    return suite_names() if ALL in names else list(dict.fromkeys(names))


def parts_of(names: Iterable[str]) -> list[str]:
    """With the suites of `standard` in its place."""
    return list(
        dict.fromkeys(part for name in names for part in (IN_STANDARD if name == STANDARD else (name,)))
    )


def is_aimed(case_id: str) -> bool:
    """Whether it is a fitted suite's. Those are like no traffic, so their acceptance says little."""
    return case_id.partition("/")[0] in FITTED


def load_suite(name: str) -> list[Case]:
    return [_named(name, case) for case in load_cases(_FOLDER / f"{name}.yaml")]


def copy_heavy_cases() -> list[Case]:
    """Text that brings long accepted runs, and then a rejection."""
    return [case for name in (SMOKE, "quotation", "counting", "lists") for case in load_suite(name)]


def fit_suite(name: str, ground: Ground, probe: Probe) -> tuple[list[Case], list[str]]:
    """Its cases, and notes on what they leave untested."""
    made = list(FITTED[name](ground, probe))
    notes = [f"Suite {name}: {remark}." for remark in made if isinstance(remark, str)]
    return [_named(name, case) for case in made if isinstance(case, Case)], notes


def _named(suite: str, case: Case) -> Case:
    return replace(case, id=f"{suite}/{case.id}", origin=f"suite {suite}")


def without_chat(case: Case) -> Case:
    """A built-in chat case as a transcript, for a model that has no chat template."""
    if case.messages is None:
        return case
    turns = [f"{message['role'].capitalize()}: {message['content']}\n" for message in case.messages]
    return replace(case, messages=None, prompt="".join(turns) + "Assistant:")

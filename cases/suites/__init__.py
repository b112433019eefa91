"""The built-in suites: case files that ship with the package, and modules that fit cases to a model."""

from dataclasses import replace
from pathlib import Path

from specparity.backends.errors import UsageError, did_you_mean
from specparity.cases.case import Case
from specparity.cases.files import load_cases
from specparity.cases.ground import Ground, Probe
from specparity.cases.suites import batch, boundaries, long_context, processors, stops

DEFAULT_SUITE = "smoke"
ALL = "all"
#: Stands as the suite of the cases that a search makes up.
SEARCHED = "fuzz"
_FOLDER = Path(__file__).parent

#: Each yields its cases, and a remark on whatever it could not reach.
FITTED = {
    "boundaries": boundaries.build,
    "stops": stops.build,
    "batch": batch.build,
    "processors": processors.build,
    "long-context": long_context.build,
}


def suite_names() -> list[str]:
    return [*sorted(path.stem for path in _FOLDER.glob("*.yaml")), *FITTED]


def expand(names: list[str]) -> list[str]:
    """The suites that `names` stand for, once each."""
    known = suite_names()
    for name in names:
        if name not in (*known, ALL):
            raise UsageError(
                f"There is no suite {name!r}.{did_you_mean(name, known)} "
                f"The suites are: {', '.join(known)}, {ALL}. A file of cases goes with --cases."
            )
    return known if ALL in names else list(dict.fromkeys(names))


def load_suite(name: str) -> list[Case]:
    return [_named(name, case) for case in load_cases(_FOLDER / f"{name}.yaml")]


def copy_heavy_cases() -> list[Case]:
    """Text that brings long accepted runs, and then a rejection."""
    return [case for name in (DEFAULT_SUITE, "quotation", "counting", "lists") for case in load_suite(name)]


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

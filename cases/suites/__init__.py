"""The built-in suites: case files that ship with the package."""

from dataclasses import replace
from pathlib import Path

from specparity.backends.errors import UsageError, did_you_mean
from specparity.cases.case import Case
from specparity.cases.files import load_cases

DEFAULT_SUITE = "smoke"
ALL = "all"
_FOLDER = Path(__file__).parent


def suite_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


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
    cases = load_cases(_FOLDER / f"{name}.yaml")
    return [replace(case, id=f"{name}/{case.id}", origin=f"suite {name}") for case in cases]


def without_chat(case: Case) -> Case:
    """A built-in chat case as a transcript, for a model that has no chat template."""
    if case.messages is None:
        return case
    turns = [f"{message['role'].capitalize()}: {message['content']}\n" for message in case.messages]
    return replace(case, messages=None, prompt="".join(turns) + "Assistant:")

"""Gathers the cases of a run from suites, files and code, and remembers where each came from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specparity.backends.errors import UsageError, did_you_mean
from specparity.cases import suites
from specparity.cases.case import Case
from specparity.cases.files import read_case_file
from specparity.cases.traffic import plan_log

CaseSource = Case | Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Selected:
    """A case, and its suite or file. A case that was made in code has neither."""

    case: Case
    suite: str | None = None
    file: str | None = None
    #: Its id in that file, if another file had taken the id first.
    id_in_file: str | None = None
    #: Whether it is a logged request, or the greedy copy of one.
    logged: bool = False


@dataclass(frozen=True)
class Selection:
    cases: Sequence[Selected]
    #: The suites whose cases can only be made once the engine is known.
    fitted: Sequence[str]
    only: Sequence[str]
    #: A sentence on what each file was taken for.
    read_as: Sequence[str] = ()
    #: Those of them that only `standard` has brought in.
    brief: Sequence[str] = ()
    #: For the report: what was left out of a log, and what was added.
    notes: Sequence[str] = ()

    def complete(self, more: Sequence[Selected]) -> list[Selected]:
        """With the cases of the fitted suites."""
        selected = [*self.cases, *more]
        _check_ids(selected, self.only)
        return [item for item in selected if not self.only or item.case.id in self.only]


def select_cases(
    suite_names: Sequence[str], sources: Sequence[CaseSource], only: Sequence[str] = ()
) -> list[Selected]:
    return select(suite_names, sources, only).complete([])


def select(
    suite_names: Sequence[str],
    sources: Sequence[CaseSource],
    only: Sequence[str] = (),
    max_requests: int | None = None,
) -> Selection:
    """A string or a path in `sources` is a file. With neither suites nor sources, the default suite.

    `max_requests` limits the logged requests that are taken from each file.
    """
    named = suites.expand(list(suite_names) or ([] if sources else [suites.STANDARD]))
    names = suites.parts_of(named)
    fitted = [name for name in names if name in suites.FITTED]
    selected = [
        Selected(case, suite=name) for name in names if name not in fitted for case in suites.load_suite(name)
    ]
    read_as, notes = [], list[str]()
    for number, source in enumerate(sources, start=1):
        if isinstance(source, str | os.PathLike):
            file, taken = os.fspath(source), {item.case.id for item in selected}
            read = read_case_file(file)
            own = {case.id for case in read.cases} - read.logged
            cases, remarks = plan_log(file, read.cases, read.logged, None if only else max_requests)
            read_as.append(read.read_as)
            notes += [] if only else [*read.left_out, *remarks]
            for case in cases:
                item = Selected(case, file=file, logged=case.id not in own)
                renamed = (
                    replace(item, case=replace(case, id=f"{file}:{case.id}"), id_in_file=case.id)
                    if case.id in taken
                    else item
                )
                selected.append(renamed)
        else:
            case = source if isinstance(source, Case) else Case.from_dict(source)
            selected.append(Selected(replace(case, id=case.id or f"case-{number}")))
    _check_ids(selected, [case_id for case_id in only if case_id.partition("/")[0] not in fitted])
    wanted = {case_id.partition("/")[0] for case_id in only}
    fitted = [name for name in fitted if not only or name in wanted]
    return Selection(selected, fitted, only, read_as, [name for name in fitted if name not in named], notes)


def _check_ids(selected: Sequence[Selected], only: Sequence[str]) -> None:
    by_id: dict[str, Case] = {}
    for case in (item.case for item in selected):
        if (first := by_id.setdefault(case.id, case)) is not case:
            elsewhere = f" by {first.origin}" if first.origin else ""
            raise UsageError(f"{where(case)}: the id is taken{elsewhere}. Give each case an id of its own.")
    for case_id in only:
        if case_id not in by_id:
            raise UsageError(
                f"--only {case_id}: no case has that id.{did_you_mean(case_id, by_id)} "
                "Its --suite or --cases must be given too."
            )


def where(case: Case) -> str:
    """How an error names a case."""
    return f"{case.origin}: case {case.id!r}" if case.origin else f"Case {case.id!r}"

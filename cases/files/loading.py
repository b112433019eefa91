"""From a path to named cases, with one error or a few warnings."""

import os
import warnings
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from specparity.backends import UsageError
from specparity.cases.case import Case
from specparity.cases.checks import FieldError, listed, shown, wrong_value
from specparity.cases.files.dialects import FILE_KEYS, Usage, is_metadata, to_cases
from specparity.cases.files.formats import read_documents
from specparity.cases.files.located import CaseList, LineError, LocatedDict, LocatedList
from specparity.cases.files.parquet_format import is_parquet, read_parquet
from specparity.cases.files.text import read_text
from specparity.cases.keys import check_schema, is_engine_option
from specparity.cases.limits import CASE_FILE, TOO_DEEP


class CaseFile(NamedTuple):
    cases: list[Case]
    #: A sentence on what the file was taken for.
    read_as: str
    #: The ids of those that are logged requests.
    logged: set[str]
    #: Sentences on the requests that gave no case.
    left_out: list[str]


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases of a JSON Lines, JSON, YAML, CSV, TSV, Parquet, curl or text file, each with an id.

    Raises UsageError for any fault. Whatever is left unused gets a UserWarning.
    """
    file = read_case_file(os.fspath(path))
    for sentence in file.left_out:
        warnings.warn(sentence, UserWarning, stacklevel=2)
    return file.cases


def read_case_file(file: str) -> CaseFile:
    name = PurePath(file[:-3] if file.lower().endswith(".gz") else file)
    # A file name need not be valid Unicode, and an id must be.
    stem = name.stem.encode(errors="replace").decode()
    notes: list[str] = []
    usage = Usage()
    try:
        if is_parquet(file):
            kind, documents = "Parquet", read_parquet(file)
        else:
            kind, documents = read_documents(read_text(file, CASE_FILE), name, notes)
        cases, logged = _cases(documents, file, stem, usage, notes)
    except LineError as error:
        raise UsageError(f"{file}:{error.line}: {error}") from None
    for note in notes:
        warnings.warn(f"{file}: {note}", UserWarning, stacklevel=3)
    sources = [
        f"the first of {key!r}" if key == "turns" else repr(key) for key in dict.fromkeys(usage.sources)
    ]
    count = f"{len(cases):,} case{'s' if cases[1:] else ''}"
    prompts = f", with {' or '.join(sources)} as the prompt" if sources else ""
    left_out = [
        f"{file}: {len(lines):,} of its requests cannot be sent again, and have not passed: {reason} "
        f"(line {listed(map(str, lines))})."
        for reason, lines in usage.unsendable.items()
    ]
    return CaseFile(cases, f"Read {file} as {kind}: {count}{prompts}.", logged, left_out)


def _cases(
    documents: LocatedList, file: str, stem: str, usage: Usage, notes: list[str]
) -> tuple[list[Case], set[str]]:
    cases: list[Case] = []
    logged: set[str] = set()
    id_lines: dict[str, int] = {}
    skipped_lines: list[int] = []
    items = _items(documents, usage.ignored)
    for line, item in zip(items.lines, items, strict=True):
        try:
            made, is_logged = to_cases(item, line, usage)
        except RecursionError:
            raise LineError(line, TOO_DEEP) from None
        if not (made or is_logged):
            skipped_lines.append(line)
        for case in made:
            case = replace(case, id=case.id or f"{stem}-{len(cases) + 1}", origin=f"{file}:{line}")
            if case.id in id_lines:
                raise LineError(
                    item.lines.get("id", line) if isinstance(item, LocatedDict) else line,
                    f"The id {shown(case.id)} is taken by the case on line {id_lines[case.id]}. "
                    "Give each case its own.",
                )
            id_lines[case.id] = line
            cases.append(case)
            logged |= {case.id} if is_logged else set()

    if not cases:
        raise _nothing_to_run(skipped_lines, usage)
    if skipped_lines:
        notes.append(
            f"Skipped {len(skipped_lines)} of {len(skipped_lines) + len(cases)} conversations for having "
            f"no human turn to answer (line {listed(map(str, skipped_lines))})."
        )
    if usage.ignored:
        notes.append(
            f"These keys were not used: {', '.join(map(shown, dict.fromkeys(usage.ignored)))}. "
            "To send one to the engine, put it under 'options'."
        )
    return cases, logged


def _nothing_to_run(skipped_lines: list[int], usage: Usage) -> LineError:
    for reason, lines in usage.unsendable.items():
        return LineError(lines[0], f"The request cannot be sent again: {reason}. Give one that stands alone.")
    if skipped_lines:
        return LineError(skipped_lines[0], "No conversation has a human turn to answer. Add one.")
    return LineError(1, "The file holds no cases. Add at least one prompt.")


def _items(documents: LocatedList, ignored_keys: list[str]) -> CaseList:
    items = CaseList()
    for line, document in zip(documents.lines, documents, strict=True):
        if isinstance(document, LocatedDict) and ("cases" in document or list(document) == ["schema"]):
            try:
                document = _unwrap(document, ignored_keys)
            except FieldError as error:
                raise LineError(document.lines.get(error.key, line), str(error)) from None
        if isinstance(document, LocatedList):
            for item_line, item in zip(document.lines, document, strict=True):
                items.add(item, item_line)
        else:
            items.add(document, line)
    return items


def _unwrap(document: LocatedDict, ignored_keys: list[str]) -> LocatedList:
    check_schema(document.get("schema"))
    for key, value in document.items():
        if key in ("cases", "schema"):
            continue
        if key in FILE_KEYS or is_engine_option(key):
            raise FieldError(f"{key!r} has no effect beside 'cases'. Move it into each case.", key)
        if is_metadata(key, value):
            ignored_keys.append(key)
    cases = document.get("cases", LocatedList())
    if not isinstance(cases, LocatedList):
        raise wrong_value("cases", "a list of cases", cases, 'Write it like [{"prompt": "Hello"}].')
    return cases

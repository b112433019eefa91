"""Reads CSV and TSV: a header row, then one case a row."""

import contextlib
import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from specparity.cases.checks import FieldError
from specparity.cases.files.dialects import FILE_KEYS, PROMPT_SOURCES, is_metadata
from specparity.cases.files.json_format import read_json
from specparity.cases.files.located import CaseList, LineError, LocatedDict, LocatedList
from specparity.cases.files.rows import ROW_READERS
from specparity.cases.files.text import each_line
from specparity.cases.keys import is_engine_option, letters

_DELIMITERS = ",\t;|"
_MOST_TITLE_LINES = 10
_KEYS_BY_LETTERS = {letters(key): key for key in (*FILE_KEYS, *ROW_READERS)}
_JSON_COLUMNS = {
    "messages",
    "conversations",
    "conversation",
    "prompt_ids",
    "stop_token_ids",
    "options",
    "body",
}
_INTEGER_COLUMNS = {
    "max_tokens",
    "max_completion_tokens",
    "min_tokens",
    "top_k",
    "seed",
    "wave",
    "schema",
    "n",
    "join_after",
    "abort_after",
    "preempt_after",
}
_FRACTION_COLUMNS = {"temperature", "top_p", "min_p"}
_FLAG_COLUMNS = {"ignore_eos", "stream"}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    columns: list[str]
    #: Typed as "a, b", so the space after each delimiter is no part of a cell.
    spaced: bool


def find_header(text: str) -> Header | None:
    """The first row that names a prompt column. A title or Excel's `sep=;` may come above it."""
    lines = text.split("\n", _MOST_TITLE_LINES + 1)[: _MOST_TITLE_LINES + 1]
    for names, (number, line) in product((PROMPT_SOURCES, ROW_READERS), enumerate(lines, 1)):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = _header(number, line, delimiter)
            if any(column in names for column in header.columns):
                return header
    return None


def read_table(text: str, notes: list[str]) -> LocatedList:
    header = find_header(text)
    if header is None:
        raise _missing_header(text)
    _check_columns(header)
    if any(letters(line) not in ("", "sep") for line in islice(each_line(text), header.line - 1)):
        notes.append(f"Ignored the text above the header on line {header.line}.")

    cases = CaseList()
    # The limit is global, and its default is shorter than a long prompt.
    usual_limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        for line, cells in _rows(text, header):
            # Tables joined with `cat` repeat their header.
            if any(cell.strip() for cell in cells) and list(map(_column, cells)) != header.columns:
                cases.add(_case(header, line, cells), line)
    finally:
        csv.field_size_limit(usual_limit)
    return cases


def _column(cell: str) -> str:
    return _KEYS_BY_LETTERS.get(letters(cell), cell.strip())


def _header(number: int, line: str, delimiter: str) -> Header:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        cells = []
    return Header(number, delimiter, list(map(_column, cells)), spaced=f"{delimiter} " in line)


def _check_columns(header: Header) -> None:
    for index, column in enumerate(header.columns):
        if column and column in header.columns[:index]:
            raise LineError(header.line, f"The column {column!r} appears twice. Keep one.")
        try:
            # Whether these two are mistakes depends on their cells.
            if column not in ("n", "prompt_id"):
                is_metadata(column, "")
        except FieldError as error:
            raise LineError(header.line, str(error)) from None


def _missing_header(text: str) -> LineError:
    number, line = next((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    _check_columns(_header(number, line, max(_DELIMITERS, key=line.count)))
    return LineError(
        number,
        "No header row names a 'prompt', 'messages' or 'prompt_ids' column. Add or rename one, "
        "or name the file *.prompts if it holds one prompt a line.",
    )


def _rows(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    lines = islice(each_line(text), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=header.spaced, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error:
        raise LineError(
            line, 'The quotes in this row do not pair up. Quote the whole cell, and write " inside it as "".'
        ) from None


def _case(header: Header, line: int, cells: list[str]) -> LocatedDict:
    if any(cell.strip() for cell in cells[len(header.columns) :]):
        raise LineError(
            line,
            f"This row has {len(cells)} cells and the header has {len(header.columns)}. "
            f"Put double quotes around a cell that holds {header.delimiter!r}.",
        )
    case = LocatedDict()
    for number, (column, cell) in enumerate(zip(header.columns, cells, strict=False), 1):
        if cell.strip() or (cell and column in ("prompt", "stop")):
            case.add(column or f"column {number}", _value(column, cell, line), line)
    return case


def _value(column: str, cell: str, line: int) -> object:
    """A cell that does not convert stays text, and the case's own check says what it should be."""
    word = cell.strip()
    # A lone stop string such as [END] is not a list.
    if column in _JSON_COLUMNS or (column == "stop" and re.match(r"""\[\s*["'\]]""", word)):
        return _json_cell(column, word, line)
    if column == "turns" and word.startswith("["):
        return _json_cell(column, word, line)
    if column == "logprobs" or is_engine_option(column):
        return _option_cell(word, line)
    if column in _FLAG_COLUMNS:
        return _FLAGS.get(word.lower(), word)
    # 1.000 may be one or a thousand, so it is left to be refused.
    if column in _INTEGER_COLUMNS and (whole := re.fullmatch(r"([-+]?\d{1,30})(?:[.,]00?)?", word)):
        return int(whole[1])
    if column in _FRACTION_COLUMNS and re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", word):
        return float(word.replace(",", "."))
    return cell if column in ("prompt", "stop", "system", *ROW_READERS) else word


def _option_cell(cell: str, line: int) -> object:
    """JSON if it is JSON, also as a spreadsheet writes TRUE and 1,1."""
    spelt = cell.lower() if cell.lower() in ("true", "false") else re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell)
    with contextlib.suppress(LineError):
        if len(values := read_json(spelt, line)) == 1:
            return values[0]
    return cell


def _json_cell(column: str, cell: str, line: int) -> object:
    try:
        values = read_json(cell, first_line=line)
    except LineError as error:
        raise LineError(error.line, f"The {column!r} cell must be JSON. {error}") from None
    if len(values) != 1:
        raise LineError(line, f"The {column!r} cell must be one JSON value. Write a list like [1, 2].")
    return values[0]

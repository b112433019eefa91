"""The CSV files of speculators' evaluation, also as a spreadsheet saves them or Markdown shows them."""

import csv
import re

from specparity.logs.lines import Line, figure
from specparity.logs.reader import Reader
from specparity.logs.runs import from_figures, is_whole
from specparity.logs.splitter import RunSplitter

_FORMAT = "speculators CSV"
_DRAFTED, _ACCEPTED = "num_draft_tokens", "num_accepted_tokens"
_TOTAL = re.compile(r"(?i)(?:grand )?total:?|sum|average|mean")
# A title, a rule or an empty row may stand between two rows.
_MOST_OTHER_LINES = 5


class Tables(Reader):
    """Each row is one run."""

    markers = (_DRAFTED, _DRAFTED.upper(), "um draft tokens", "um Draft Tokens", "um_Draft_Tokens")

    def __init__(self, splitter: RunSplitter) -> None:
        super().__init__(splitter)
        self._columns: list[str] = []
        self._delimiter = ","
        self._last_line = 0
        self._last_row: object = None

    @property
    def wants_next_line(self) -> bool:
        return bool(self._columns)

    def read(self, line: Line) -> None:
        if any(map(line.text.__contains__, self.markers)):
            for delimiter in ",;\t| ":
                columns = [cell.lower().replace(" ", "_") for cell in _cells(line, delimiter)]
                if {_DRAFTED, _ACCEPTED} <= set(columns):
                    self._columns, self._delimiter = columns, delimiter
                    self._last_line, self._last_row = line.number, None
                    return
        cells = _cells(line, self._delimiter)
        row = dict(zip(self._columns, cells, strict=False))
        if re.search(r"\d", row.get(_DRAFTED, "")):
            self._last_line = line.number
            # A source that ends in the accepted tokens, short of later columns, may have cut them.
            needed = min(self._columns.index(_ACCEPTED) + (1 if line.ended else 2), len(self._columns))
            if len(cells) < needed or any(cells[len(self._columns) :]):
                self.splitter.skip(line, "the row does not have the header's columns")
            else:
                self._row(line, row)
        elif line.number > self._last_line + _MOST_OTHER_LINES:
            self._columns = []

    def _row(self, line: Line, row: dict[str, str]) -> None:
        counts = [_number(row.get(name) or "0") for name in (_DRAFTED, _ACCEPTED, "num_drafts")]
        if not row[_ACCEPTED] or not all(count.is_integer() for count in counts):
            self.splitter.skip(line, "its counts are not whole numbers; save them without separators")
            return
        # A sweep repeats a subset's counts for each request rate, and a spreadsheet may sum up the rows.
        sums_up = self._last_row and _TOTAL.fullmatch(row.get("subset", ""))
        if sums_up or self._last_row == (row.get("subset"), counts):
            return
        self._last_row = row.get("subset"), counts
        drafted, accepted, drafts = counts
        rates = tuple(_number(cell) for name, cell in row.items() if cell and "acceptance_at_pos" in name)
        rates = rates if drafts and is_whole(rates, drafted / drafts, accepted / drafts) else ()
        counters = from_figures(drafted, accepted, drafts, rates)
        if self.splitter.possible(line, counters):
            format = f"{_FORMAT}, subset {row['subset']}" if row.get("subset") else _FORMAT
            run = self.splitter.new_run(line, format, self.splitter.launch_before(line, _FORMAT))
            run.add(counters)
            run.per_position = rates


def _cells(line: Line, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line.text.lstrip("> ")], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip(" \t*`") for cell in cells]


def _number(cell: str) -> float:
    """With the separators of any locale."""
    cell = re.sub(r"[\s'’]", "", cell)
    if cell.endswith("%"):
        return figure(cell[:-1].replace(",", ".")) / 100
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", cell):
        return figure(cell)
    if "," in cell or cell.count(".") > 1:
        return figure(cell.replace(".", "").replace(",", "."))
    return figure(cell)

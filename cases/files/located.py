"""Parsed values that remember their lines, whatever format they came from."""

from typing import Any

from specparity.cases.checks import shown
from specparity.cases.limits import MOST_CASES


class LineError(Exception):
    """A fault at one line. `load_cases` adds the file's name."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class LocatedList(list[Any]):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[int] = []

    def add(self, value: object, line: int) -> None:
        self.append(value)
        self.lines.append(line)


class CaseList(LocatedList):
    """A file's documents or cases, which stops the reading as soon as they are too many."""

    def add(self, value: object, line: int) -> None:
        if len(self) == MOST_CASES:
            raise LineError(line, f"The limit is {MOST_CASES:,} cases in a file. Use a part of it.")
        super().add(value, line)


class LocatedDict(dict[str, Any]):
    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[str, int] = {}

    def add(self, key: str, value: object, line: int) -> None:
        if key in self:
            raise LineError(line, f"The key {shown(key)} appears twice in one object. Keep one.")
        self[key] = value
        self.lines[key] = line

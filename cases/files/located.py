"""Parsed values that remember their lines, whatever format they came from."""

from typing import Any

from specparity.cases.checks import shown

TOO_DEEP = "The values here are nested too deeply, or contain themselves. Flatten them."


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


class LocatedDict(dict[str, Any]):
    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[str, int] = {}

    def add(self, key: str, value: object, line: int) -> None:
        if key in self:
            raise LineError(line, f"The key {shown(key)} appears twice in one object. Keep one.")
        self[key] = value
        self.lines[key] = line

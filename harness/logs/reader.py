"""What every reader of a log shares: it is shown its own lines, with wrapped ones joined again."""

import re
from dataclasses import dataclass, replace

from specparity.logs.lines import Line
from specparity.logs.splitter import RunSplitter

# What a reader meets in JSON that has the right keys and the wrong values.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_NEW_ENTRY = re.compile(r"\d\d:\d\d:\d\d|\d\.\d{3}\.\d{3} [A-Z] |\b(?:INFO|WARN|WARNING|DEBUG|ERROR)\b")
# Indented JSON has a line for each key, and SGLang's meta_info has about twenty.
_MOST_LINES = 40


@dataclass(frozen=True)
class Wrapping:
    """How to know a record that a terminal, a logger or indented JSON has spread over several lines.

    Lines are joined with no space, as a break may fall inside a word. So patterns must not need one.
    """

    openers: tuple[str, ...]
    #: Each comes once in a record, so a line that has one again begins another.
    parts: tuple[re.Pattern[str], ...]
    end: re.Pattern[str]

    def unfinished(self, text: str) -> str:
        """What there is so far of a record that goes on in the next line."""
        rest = self.end.split(text)[-1]
        return rest if any(map(rest.__contains__, self.openers)) else ""


class Reader:
    """Reads one family of formats."""

    #: It reads only the lines that hold one of these, unless it `wants_next_line`.
    markers: tuple[str, ...]
    wrapping: Wrapping | None = None

    def __init__(self, splitter: RunSplitter) -> None:
        self.splitter = splitter
        self._held: list[Line] = []

    @property
    def wants_next_line(self) -> bool:
        return bool(self._held)

    def read(self, line: Line) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """The source has ended."""

    def feed(self, line: Line) -> None:
        while self._held and not self._continues(line):
            self._release()
        if not (self.wants_next_line or any(map(line.text.__contains__, self.markers))):
            return
        self._held.append(line)
        if not (self.wrapping and self.wrapping.unfinished(_joined(self._held))):
            self._read_held(len(self._held))

    def close(self) -> None:
        while self._held:
            self._release()
        self.finish()

    def _continues(self, line: Line) -> bool:
        if len(self._held) == _MOST_LINES or line.origin not in ("", self._held[0].origin):
            return False
        if not (self.wrapping and line.body) or _NEW_ENTRY.search(line.body):
            return False
        record = self.wrapping.unfinished(_joined(self._held))
        return not any(part.search(line.body) and part.search(record) for part in self.wrapping.parts)

    def _release(self) -> None:
        """The record's end never came, so it takes only the lines that its parts reach into."""
        text, parts = _joined(self._held), self.wrapping.parts if self.wrapping else ()
        reach = max((match.end() for part in parts for match in part.finditer(text)), default=0)
        self._read_held(next(n for n in range(1, _MOST_LINES + 1) if len(_joined(self._held[:n])) >= reach))

    def _read_held(self, count: int) -> None:
        lines, rest, self._held = self._held[:count], self._held[count:], []
        line = replace(lines[0], text=_joined(lines), ended=lines[-1].ended) if count > 1 else lines[0]
        try:
            self.read(line)
        except _MALFORMED:
            self.splitter.skip(line)
        for other in rest:
            self.feed(other)


def _joined(lines: list[Line]) -> str:
    return lines[0].text.rstrip() + "".join(line.body for line in lines[1:])

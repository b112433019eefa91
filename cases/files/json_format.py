"""Reads JSON and JSON Lines alike, as a run of documents."""

import json
import re
from typing import Any

from specparity.cases.files.located import CaseList, LineError, LocatedDict, LocatedList
from specparity.cases.files.text import unseen_character
from specparity.cases.limits import TOO_DEEP, TOO_LARGE

_DECODER = json.JSONDecoder()
# Joining files with `cat` leaves their byte-order marks between the documents.
_GAP = re.compile(r"[\s\ufeff]*")
_PUNCTUATION = re.compile(r"[\s,:]*")


def read_json(text: str, first_line: int = 1) -> LocatedList:
    reader = _Reader(text, first_line)
    documents = CaseList()
    while reader.skip(_GAP):
        line = reader.line
        try:
            _DECODER.raw_decode(text, reader.position)
            documents.add(reader.value(), line)
        except json.JSONDecodeError as error:
            raise _syntax_error(error, line, first_line) from None
        except ValueError:
            raise LineError(reader.line, TOO_LARGE) from None
        except RecursionError:
            raise LineError(line, TOO_DEEP) from None
    return documents


class _Reader:
    """Walks JSON that is known to be valid, to get the lines that the standard parser does not give."""

    def __init__(self, text: str, line: int) -> None:
        self.text = text
        self.position = 0
        self.line = line

    def skip(self, pattern: re.Pattern[str]) -> str:
        """Moves past the pattern, and returns the character after it."""
        if skipped := pattern.match(self.text, self.position):
            self.line += skipped[0].count("\n")
            self.position = skipped.end()
        return self.text[self.position : self.position + 1]

    def value(self) -> Any:
        opener = self.text[self.position]
        if opener not in "[{":
            scalar, self.position = _DECODER.raw_decode(self.text, self.position)
            return scalar
        container = LocatedList() if opener == "[" else LocatedDict()
        self.position += 1
        while self.skip(_PUNCTUATION) not in "]}":
            line, item = self.line, self.value()
            if isinstance(container, LocatedList):
                container.add(item, line)
            else:
                self.skip(_PUNCTUATION)
                container.add(item, self.value(), line)
        self.position += 1
        return container


def _syntax_error(error: json.JSONDecodeError, document_line: int, first_line: int) -> LineError:
    line = first_line + error.lineno - 1
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    previous_line = first_line + before.count("\n")
    # In JSON Lines the parser meets a missing bracket only at the start of the next line.
    left_open = previous_line == document_line < line and error.colno == 1 and after.startswith("{")
    if left_open or not after.strip():
        return LineError(previous_line, "The JSON ends before its brackets close. Complete it.")
    if before.endswith(",") and after.startswith(("]", "}")):
        return LineError(previous_line, "JSON allows no comma before a closing bracket. Remove it.")
    if error.msg.startswith(("Invalid control", "Unterminated")):
        advice = "Close the string, and write a line break or a tab in it as \\n or \\t."
    elif error.msg.startswith("Invalid \\"):
        advice = "Write a backslash as \\\\."
    elif unseen := unseen_character(after[:1], 1):
        advice = unseen
    elif after.startswith(("#", "//", "/*")):
        advice = "JSON has no comments: remove this one, or use YAML."
    else:
        advice = "Check the commas and brackets, and put keys and text in straight double quotes."
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    return LineError(line, f"Not valid JSON at column {error.colno} ({problem}). {advice}")

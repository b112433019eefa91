"""Reads the JSON bodies of `curl` commands, as bash, cmd or a browser quotes them. Nothing is sent."""

import codecs
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePath

from specparity.cases.files.json_format import read_json
from specparity.cases.files.located import CaseList, LineError, LocatedDict, LocatedList
from specparity.cases.files.text import read_text, with_unix_newlines
from specparity.cases.limits import CASE_FILE

_PROMPT = r"(?:\([\w.-]+\) )?(?:[\w.@:~/\\\[\] -]*[$#>%] +)?"
CURL_LINE = re.compile(
    rf"""^[ \t]*{_PROMPT}(?:time +)?curl(?:\.exe)?(?=[\s\\^`]+["'^]*(?:-|http|\$|\S+/))""", re.MULTILINE
)
# What may stand above the first command: comments, variables and a Markdown fence.
_PREAMBLE = re.compile(r"(?:[ \t]*(?:#.*|```.*|(?:export |set )?\w+=.*|set -.*)?\n)*")
_PART = re.compile(r"""(?s)\$'((?:[^'\\]|\\.)*)'|'([^']*)'|"((?:[^"\\]|\\.)*)"|\\([^\n])|([^\s'"\\|;&<])""")
_GAP = re.compile(r"(?:[ \t\xa0]|[\\^`][ \t]*\n(?:> )?|\n(?=[ \t]*--?[A-Za-z]))*")
_HERE_DOCUMENT = re.compile(r"""(?ms)<<-?\s*(["']?)(\w+)\1[^\n]*\n(.*?)^\s*\2\s*$""")
_DATA = re.compile(r"-[a-zA-Z]*d|--(data(-raw|-binary|-ascii)?|json)")
# Marks what only a shell could fill in. It is no character, so no prompt holds it.
_VARIABLE = "\ufdd3"


def starts_with_curl(text: str) -> bool:
    preamble = _PREAMBLE.match(text)
    return bool(preamble and CURL_LINE.match(text, preamble.end()))


def read_curl(text: str, folder: PurePath, notes: list[str]) -> LocatedList:
    if '^"' in text:
        text = re.sub(r"\^([^\n])", r"\1", text)
    cases, position, without_body = CaseList(), 0, []
    while command := CURL_LINE.search(text, position):
        words, position = _words(text, command.end())
        bodies = list(_bodies(words, text, position, folder))
        for body, line in bodies:
            cases.add(_request(body, line), line)
        if not bodies:
            without_body.append(_line_at(text, command.end()))
    if without_body and not cases:
        raise LineError(without_body[0], "This curl command sends no body. Give the one with -d '{...}'.")
    if without_body:
        notes.append(f"Skipped the curl commands that send no body, as on line {without_body[0]}.")
    return cases


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _words(text: str, position: int) -> tuple[list[tuple[str, int]], int]:
    """Each with its line, and where the command ends."""
    words = []
    while (gap := _GAP.match(text, position)) and _PART.match(text, position := gap.end()):
        word, line = "", _line_at(text, position)
        while part := _PART.match(text, position):
            word, position = word + _unquoted(part), part.end()
        words.append((word, line))
    if text[position : position + 1] in ("'", '"'):
        raise LineError(_line_at(text, position), "A quote in this curl command is never closed. Close it.")
    return words, position


def _unquoted(part: re.Match[str]) -> str:
    escaped, single, double, character, bare = part.groups()
    if escaped is not None:
        try:
            return codecs.decode(escaped.encode("latin-1", "backslashreplace"), "unicode_escape")
        except UnicodeDecodeError:
            return escaped
    if double is not None:
        return _expanded(double, r'$`"\\')
    return _VARIABLE if bare == "$" else single or character or bare or ""


def _expanded(text: str, escapable: str) -> str:
    pattern = rf"\\([{escapable}])|\\\n|(\$)(?=[\w{{(])"
    return re.sub(pattern, lambda found: _VARIABLE if found[2] else found[1] or "", text)


def _bodies(words: list[tuple[str, int]], text: str, end: int, folder: PurePath) -> Iterator[tuple[str, int]]:
    for (before, _), (word, line) in pairwise([("", 0), *words]):
        if attached := re.fullmatch(r"(?s)(?:-d|--data[\w-]*=|--json=)([{@].*)", word):
            word = attached[1]
        elif not _DATA.fullmatch(before):
            continue
        if word == "@-" and (document := _HERE_DOCUMENT.match(text, end)):
            yield document[3] if document[1] else _expanded(document[3], r"$`\\"), _line_at(text, end) + 1
        elif word.startswith("@") and word != "@-" and _VARIABLE not in word:
            # A stranger's case file must not send this machine's other files to a server.
            if (name := PurePath(word[1:])).anchor or ".." in name.parts:
                raise LineError(line, "The body is in a file outside this folder. Give that file to --cases.")
            yield with_unix_newlines(read_text(folder / name, CASE_FILE)), line
        else:
            yield word, line


def _request(body: str, line: int) -> LocatedDict:
    # The model's name is not used, so it may be a variable.
    if _VARIABLE in re.sub(r'"model"\s*:\s*"[^"]*"', "", body) or body == "@-":
        raise LineError(
            line,
            "This request's body depends on a shell variable or a pipe. Write the value into the command.",
        )
    documents = read_json(body, line)
    if len(documents) != 1 or not isinstance(documents[0], LocatedDict):
        raise LineError(line, "This curl command's body is not one JSON object. Put it in single quotes.")
    request = LocatedDict()
    request.add("body", documents[0], line)
    return request

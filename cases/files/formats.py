"""Picks a file's format, from its extension where that settles it and else from its contents."""

import re

from specparity.cases.files.dialects import FILE_KEYS, PROMPT_SOURCES
from specparity.cases.files.json_format import read_json
from specparity.cases.files.located import CaseList, LineError, LocatedList
from specparity.cases.files.table_format import find_header, read_table
from specparity.cases.files.text import each_line, unfenced, with_unix_newlines

_FORMATS = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".csv": "table",
    ".tsv": "table",
}
# Narrow enough that a prompt like "[INST] Hello" stays text.
_JSON_START = re.compile(r"""\s*(\{\s*["'}]|\[\s*[{"\]])""")
_PROMPT_KEY = re.compile(rf"""["']({"|".join(PROMPT_SOURCES)}|cases)["']\s*:""")
_YAML_START = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*(?:---|%YAML|-\s|\w+:\s)")
_YAML_KEY = re.compile(rf"^[- {{]*({'|'.join(FILE_KEYS)}|cases):\s", re.MULTILINE)


def read_documents(text: str, extension: str, notes: list[str]) -> LocatedList:
    """Each document is a case, a list of cases, or an object with such a list under "cases"."""
    text = with_unix_newlines(text)
    if "\0" in text:
        raise LineError(
            text.count("\n", 0, text.index("\0")) + 1,
            "There is a zero byte here. Remove it, or if this is a binary file, export it as JSON Lines.",
        )
    if extension in _FORMATS or _PROMPT_KEY.search(text):
        text = unfenced(text)
    if not text.strip():
        return LocatedList()
    match _FORMATS.get(extension) or _sniff(text, named_text=extension == ".txt"):
        case "json":
            return read_json(text)
        case "table":
            return read_table(text, notes)
        case "yaml":
            from specparity.cases.files.yaml_format import read_yaml  # PyYAML is slow to import

            return read_yaml(text)
        case _:
            return _read_prompts(text)


def _sniff(text: str, named_text: bool) -> str:
    # In a text file, a prompt may well be the start of some JSON for the model to complete.
    if _JSON_START.match(text) and (not named_text or _PROMPT_KEY.search(text) or _is_json(text)):
        return "json"
    if not named_text and _YAML_START.match(text) and _YAML_KEY.search(text):
        return "yaml"
    header = find_header(text)
    # Excel saves tab-separated tables as .txt. A sentence that lists "prompt" has longer cells.
    if header and header.line == 1 and all(len(column.split()) <= 2 for column in header.columns):
        return "table" if len(header.columns) > 1 or not named_text else "text"
    return "text"


def _is_json(text: str) -> bool:
    try:
        read_json(text)
    except LineError:
        return False
    return True


def _read_prompts(text: str) -> LocatedList:
    prompts = CaseList()
    for number, line in enumerate(each_line(text), 1):
        if line.lstrip().startswith("{") and _PROMPT_KEY.search(line):
            raise LineError(
                number,
                "This line is a JSON case, but the file starts as plain prompts. "
                'Write every line like {"prompt": "Hello"}, or none.',
            )
        if line.strip():
            prompts.add(line.removesuffix("\n"), number)
    return prompts

"""Picks a file's format, from its extension where that settles it and else from its contents."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from specparity.cases.files.curl_format import CURL_LINE, read_curl, starts_with_curl
from specparity.cases.files.dialects import FILE_KEYS, PROMPT_SOURCES
from specparity.cases.files.json_format import read_json
from specparity.cases.files.located import CaseList, LineError, LocatedList
from specparity.cases.files.rows import ROW_READERS
from specparity.cases.files.table_format import find_header, read_table
from specparity.cases.files.text import each_line, unfenced, with_unix_newlines

# Narrow enough that a prompt like "[INST] Hello" stays text.
_JSON_START = re.compile(r"""\s*(\{\s*["'}]|\[\s*[{"\]])""")
_PROMPT_KEY = re.compile(rf"""["']({"|".join(PROMPT_SOURCES)}|turns|question|cases)["']\s*:""")
_YAML_START = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*(?:---|%YAML|-\s|\w+:\s)")
_YAML_KEY = re.compile(rf"^[- {{]*({'|'.join((*FILE_KEYS, *ROW_READERS))}|cases):\s", re.MULTILINE)
_AS_PROMPTS = "If each line is a prompt, name the file *.prompts."
_GIVE_THE_BODY = "Save the request's JSON body as a .json file, or give it as a curl command."
# A line that starts like one of these shows that the file is no list of prompts.
_NOT_PROMPTS = {
    rf"[ \t]*\{{.*{_PROMPT_KEY.pattern}": "is a JSON case. Write every line as JSON.",
    rf"{CURL_LINE.pattern}.*(\s(-d|--data|--json)|\\$)": "is a curl command. Remove the text above it.",
    r"data: ?\{|event: ?\w+$": "is from a streamed reply. Give its request, or compare replies with `diff`.",
    r"(POST|GET) \S+ HTTP/\d": f"is from an HTTP request. {_GIVE_THE_BODY}",
    r"[ \t]*(\w+ = )?([\w.]+\.(create|post)|SamplingParams|LLM)\(": f"is Python code. {_GIVE_THE_BODY}",
    r"(\$ )?(wget|https?|xh|Invoke-\w+) +(-|POST|http|:\d)": f"is a command. {_GIVE_THE_BODY}",
    r"#!/|(\$ )?(vllm serve|[\w./]*llama-server|docker run|python3? -m) .*(--\w|\\$)": (
        "is a command. If it starts a server, give it with --launch."
    ),
    r'[ \t]+"[\w-]+": *[^,\n]*[,\[{]$': "is from a JSON document. Name the file *.json.",
    r"(- +)?[a-z_]+: *(?=\n( +\S|- ))|- +[a-z_]+: .*(?=\n(  +|- +)[a-z_]+:)": "is YAML. Name it *.yaml.",
    r"<(\?xml|!DOCTYPE|html)\b": "is XML or HTML. Export the prompts as JSON Lines or CSV.",
    r"version https://git-lfs": "is a Git LFS pointer. Download the file itself.",
}


class CaseFormat(NamedTuple):
    name: str
    extensions: tuple[str, ...]
    #: For other extensions. It is told whether that is .txt.
    matches: Callable[[str, bool], object]
    #: It gets the file's folder, and a list for warnings.
    read: Callable[[str, PurePath, list[str]], LocatedList]


def _looks_like_json(text: str, named_text: bool) -> object:
    # In a text file, a prompt may well be the start of some JSON for the model to complete.
    return _JSON_START.match(text) and (not named_text or _PROMPT_KEY.search(text) or _is_json(text))


def _is_json(text: str) -> bool:
    try:
        read_json(text)
    except LineError:
        return False
    return True


def _looks_like_yaml(text: str, named_text: bool) -> object:
    return not named_text and _YAML_START.match(text) and _YAML_KEY.search(text)


def _read_yaml(text: str, *_: object) -> LocatedList:
    from specparity.cases.files.yaml_format import read_yaml  # PyYAML is slow to import

    return read_yaml(text)


def _looks_like_table(text: str, named_text: bool) -> object:
    header = find_header(text)
    # Excel saves tab-separated tables as .txt. A sentence that lists "prompt" has longer cells.
    is_header = header and header.line == 1 and all(len(column.split()) <= 2 for column in header.columns)
    return header and is_header and (len(header.columns) > 1 or not named_text)


def _read_prompts(text: str, *_: object) -> LocatedList:
    prompts = CaseList()
    for number, line in enumerate(each_line(text), 1):
        if line.strip():
            prompts.add(line.removesuffix("\n"), number)
    return prompts


_PROMPTS = CaseFormat("text, one prompt a line", (".prompts",), lambda *_: True, _read_prompts)
#: A file that has none of the extensions gets the first that matches.
FORMATS = (
    CaseFormat("curl commands", (), lambda text, _: starts_with_curl(text), read_curl),
    CaseFormat("JSON", (".json", ".jsonl", ".ndjson"), _looks_like_json, lambda text, *_: read_json(text)),
    CaseFormat("YAML", (".yaml", ".yml"), _looks_like_yaml, _read_yaml),
    CaseFormat(
        "a table", (".csv", ".tsv"), _looks_like_table, lambda text, _, notes: read_table(text, notes)
    ),
    _PROMPTS,
)


def read_documents(text: str, file: PurePath, notes: list[str]) -> tuple[str, LocatedList]:
    """With the format's name. A document is a case, a list of cases, or an object with "cases"."""
    text, extension = with_unix_newlines(text), file.suffix.lower()
    if "\0" in text:
        raise LineError(
            text.count("\n", 0, text.index("\0")) + 1,
            "There is a zero byte here. Remove it, or if this is a binary file, export it as JSON Lines.",
        )
    named = next((kind for kind in FORMATS if extension in kind.extensions), None)
    if named is not _PROMPTS and (named or _PROMPT_KEY.search(text)):
        text = unfenced(text)
    if not text.strip():
        return "", LocatedList()
    # A pasted command is often saved under the name of its body's format.
    if named and named.name == "JSON" and starts_with_curl(text):
        named = None
    kind = named or next(kind for kind in FORMATS if kind.matches(text, extension == ".txt"))
    if kind is _PROMPTS and not named:
        _refuse_other_text(text)
    return kind.name, kind.read(text, file.parent, notes)


def _refuse_other_text(text: str) -> None:
    for pattern, what in _NOT_PROMPTS.items():
        if found := re.search(f"(?m)^(?:{pattern})", text):
            line = text.count("\n", 0, found.end()) + 1
            raise LineError(line, f"This line {what} {_AS_PROMPTS}")

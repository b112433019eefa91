"""Reads the outputs in one saved file: a reply, what an engine printed, or else plain text.

A model's output is often JSON or a run of numbers itself, so only a clear form is taken for more than text.
"""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

from specparity.backends import Generation, UsageError
from specparity.cases.files.shapes import looks_like
from specparity.cases.files.text import read_text, with_unix_newlines
from specparity.cases.limits import SAVED_OUTPUT
from specparity.diffing import printed
from specparity.diffing.saved_ids import bare_id_list
from specparity.diffing.saved_json import (
    Documents,
    find_documents,
    has_yaml_envelope,
    line_of_reply,
    read_reply,
)

_AS_TEXT = "To compare the whole file as text, add --as-text."
_NEVER_TEXT = ("a Git LFS pointer", "a spreadsheet or a zip archive", "rich text (RTF)", "a shell command")
_FAILED_REQUEST = re.compile(r"curl: \(\d+\) |Internal Server Error\s*$|<html>\s*<head><title>[45]\d\d ")
_DATA = ("JSON", "YAML", "a printed Python object")


@dataclass(frozen=True)
class SavedFile:
    name: str
    #: What it was read as.
    format: str
    outputs: tuple[Generation, ...]
    #: What a text looks like, if it may be data in a format that we do not know.
    shape: str | None = None

    def describe(self) -> str:
        count = f" ({len(self.outputs)} outputs)" if len(self.outputs) > 1 else ""
        doubt = (
            f" It looks like {self.shape} that the model wrote. If not, name the output with --field PATH."
        )
        return f"Read {self.name} as {self.format}{count}.{doubt if self.shape else ''}"


def read_saved(
    path: str | os.PathLike[str], *, bare_ids: bool = False, as_text: bool = False, field: str | None = None
) -> SavedFile:
    """Integers with no brackets are ids only with `bare_ids`, or in a file named *.ids."""
    name = os.fspath(path)
    text = read_text(name, SAVED_OUTPUT)
    if as_text:
        return SavedFile(name, "text", (Generation(text=text),))
    must_be_ids = name.lower().removesuffix(".gz").endswith(".ids")
    try:
        documents = find_documents(text)
        found = _field(documents, field) if field else _known(text, documents, bare_ids or must_be_ids)
        if must_be_ids and not text.strip():
            found = "token ids", [Generation(token_ids=(), text="")]
        if must_be_ids and (not found or found[1][0].token_ids is None):
            raise UsageError(
                "A file named *.ids must hold one list of token ids. Rename it if it holds text."
            )
        if not found:
            return SavedFile(name, "text", (Generation(text=text),), _shape_of_text(text, documents))
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    return SavedFile(name, found[0], tuple(map(_printable, found[1])))


def unknown_shape(shape: str) -> str:
    return (
        f"This looks like {shape}, but not like a reply that specparity knows. To compare one field of it, "
        f"add --field PATH, such as --field result.0.text. {_AS_TEXT}"
    )


def _known(text: str, documents: Documents, bare_ids: bool) -> tuple[str, list[Generation]] | None:
    if reply := read_reply(documents):
        return reply
    # An object is none of these, though a member of it may look like one.
    unix = "" if documents.text.startswith("{") else with_unix_newlines(text)
    for name, read in printed.FORMATS.items():
        if outputs := read(unix):
            return name, outputs
    ids = bare_id_list(text) if bare_ids else None
    return ("token ids", [Generation(token_ids=ids)]) if ids else None


def _shape_of_text(text: str, documents: Documents) -> str | None:
    """Refuses what a model is unlikely to have written."""
    shape = looks_like(text)
    if shape == "an event stream" or documents.has_envelope or (shape == "YAML" and has_yaml_envelope(text)):
        raise UsageError(unknown_shape(shape if shape in ("an event stream", *_DATA) else "JSON"))
    if line := line_of_reply(text):
        raise UsageError(
            f"Line {line} looks like a server's reply amid other text. Remove what surrounds it. {_AS_TEXT}"
        )
    if _FAILED_REQUEST.match(text):
        raise UsageError(f"This is the error of a failed request, not an output. Send it again. {_AS_TEXT}")
    if shape in _NEVER_TEXT:
        raise UsageError(
            f"This looks like {shape}, not like a model's output. Save the output itself. {_AS_TEXT}"
        )
    return shape if shape == "YAML" or (shape in _DATA and documents.complete) else None


def _field(documents: Documents, path: str) -> tuple[str, list[Generation]]:
    """The values in the chunks of a stream are joined."""
    items = documents.items if documents.complete or documents.is_stream else _yaml(documents.text)
    values = [value for item in items if (value := _at(item, path.split("."))) is not None]
    if documents.is_stream and not documents.complete:
        raise UsageError("An event of the stream is cut off, or is not JSON. Save it again, whole.")
    if values and all(isinstance(value, str) for value in values):
        return f"the text in its field {path}", [Generation(text="".join(values))]
    ids = [id_ for value in values for id_ in (value if isinstance(value, list) else [value])]
    if values and all(type(id_) is int for id_ in ids):
        return f"the token ids in its field {path}", [Generation(token_ids=tuple(ids))]
    raise UsageError(
        f"There is no text or list of token ids at --field {path}. "
        "Name keys and list positions with dots between them, as in result.0.text."
    )


def _yaml(text: str) -> list[Any]:
    import yaml

    try:
        return list(yaml.safe_load_all(text))
    except (yaml.YAMLError, ValueError, RecursionError):
        raise UsageError(
            "--field needs JSON, YAML or a stream, and this is none of them, or is cut off."
        ) from None


def _at(value: Any, keys: list[str]) -> Any:
    for key in keys:
        members = {str(n): member for n, member in enumerate(value)} if isinstance(value, list) else value
        value = members.get(key) if isinstance(members, dict) else None
    return value


def _printable(output: Generation) -> Generation:
    """JSON can spell half of a surrogate pair, and a stream can split a pair over two chunks."""
    text, ending = (
        part and part.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        for part in (output.text, output.finish_reason)
    )
    return replace(output, text=text, finish_reason=ending)

"""Reads one saved output: an id list, a server's response, or else plain text.

A model's output is often JSON or a run of numbers itself, so only a clear form is taken for more than text.
"""

import os
import warnings
from dataclasses import replace

from specparity.backends import Generation, UsageError
from specparity.cases.files.text import read_text
from specparity.cases.limits import SAVED_OUTPUT
from specparity.diffing.saved_ids import bare_id_list, printed_id_list
from specparity.diffing.saved_json import line_of_response, read_saved_json


def read_output(path: str | os.PathLike[str], *, bare_ids: bool = False) -> Generation:
    """Integers with no brackets are ids only with `bare_ids`, or in a file named *.ids."""
    name = os.fspath(path)
    text = read_text(name, SAVED_OUTPUT)
    named_ids = name.lower().removesuffix(".gz").endswith(".ids")
    try:
        output = _generation(text, bare_ids=bare_ids or named_ids, must_be_ids=named_ids)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    # A model may well write about the API, so this is no error.
    if output.text == text and (line := line_of_response(text)):
        warnings.warn(
            f"{name}:{line}: This looks like a server's response amid other text, so the whole file is "
            "compared as text. To compare the output in it, remove what surrounds it.",
            stacklevel=2,
        )
    return output


def _generation(text: str, bare_ids: bool, must_be_ids: bool) -> Generation:
    if must_be_ids and not text.strip():
        return Generation(token_ids=(), text="")
    ids = printed_id_list(text)
    if ids is None and bare_ids:
        ids = bare_id_list(text)
    if ids is not None:
        return Generation(token_ids=ids)
    saved = read_saved_json(text)
    if must_be_ids and (saved is None or saved.token_ids is None):
        raise UsageError("A file named *.ids must hold one list of token ids. Rename it if it holds text.")
    if saved is None:
        return Generation(text=text)
    return replace(
        saved,
        text=_printable(saved.text),
        finish_reason=_printable(saved.finish_reason),
    )


def _printable(text: str | None) -> str | None:
    """JSON can spell half of a surrogate pair, and a stream can split a pair over two chunks."""
    return text and text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

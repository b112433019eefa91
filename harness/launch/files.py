"""Reads a file that a script names."""

import os

from specparity.backends import UsageError
from specparity.cases.files.text import read_text, with_unix_newlines
from specparity.cases.limits import LAUNCH_FILE
from specparity.launch.state import State
from specparity.launch.unknowns import Place, has_hole, unknown


def read_named_file(name: str, state: State, place: Place) -> str:
    """What the script itself would write there, else what is on disk, else a hole."""
    path = state.path(name)
    if has_hole(path):
        return path
    if (written := state.written(name)) is not None:
        return written
    # Reading a pipe or a terminal would wait for ever.
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return unknown(place, f"It needs the file {path}, which is not here.", "Check the path.")
    try:
        text = read_text(path, LAUNCH_FILE)
    except UsageError as error:
        return unknown(place, "It needs a file that cannot be read.", str(error))
    if "\0" in text:
        return unknown(place, f"{path} is a binary file.", "Name a text file.")
    return with_unix_newlines(text)

"""The one place where a user's file becomes text."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from specparity.backends import UsageError
from specparity.cases.limits import SizeLimit

_CHUNK = 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_FENCED = re.compile(r"(\n*)```\w*[ \t]*(\n.*)```", re.DOTALL)
# They look like a space or like nothing, and come with text that is copied from a web page.
_UNSEEN = {"\xa0": "a no-break space", "\u202f": "a no-break space", "\u200b": "a zero-width space"}
#: The one call that tells UTF-8, UTF-16 and UTF-32 apart. `json.loads` makes it too, when given bytes.
encoding_of = json.detect_encoding


def read_text(path: str | os.PathLike[str], limit: SizeLimit) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, gzipped or not, less its byte-order mark.

    Line endings stay as they are.
    """
    name, data = os.fspath(path), bytearray()
    with opened(name, lambda: Path(name).open("rb")) as file:
        # A pipe, a device and an archive do not tell their size.
        size = os.fstat(file.fileno()).st_size
        while size <= limit.size and (chunk := file.read(_CHUNK)):
            data += chunk
            size = len(data)
    if size > limit.size:
        raise UsageError(f"{name}:1: {limit.refusal}")
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = len(split_lines(error.object[: error.start].decode(error.encoding)))
        raise UsageError(
            f"{name}:{line}: Byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}. "
            "Save the file as UTF-8. If it is a spreadsheet or another binary file, export it as text first."
        ) from None


@contextmanager
def opened(name: str, open_file: Callable[[], io.BufferedReader]) -> Iterator[io.BufferedIOBase]:
    """The file's bytes, unzipped if need be. It is read once, so it may be a pipe."""
    try:
        with open_file() as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    except FileNotFoundError:
        raise UsageError(f"{name}: No such file. Check the path.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UsageError(f"{name}:1: The gzip data is damaged or cut off. Copy the file again.") from None
    except (OSError, ValueError) as error:
        if os.path.isdir(name or "."):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            raise UsageError(f"{name or repr(name)}: This is a folder. Name a file in it.") from None
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"{name}: Cannot read it ({reason}). Check the path and its permissions.") from None


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, leaves form feeds and U+2028 inside their line."""
    return re.split(r"\r\n|\r|\n", text)


def with_unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def each_line(text: str) -> Iterator[str]:
    """With its newline, and one at a time: a list of very many would fill memory before a limit is met."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def unfenced(text: str) -> str:
    """Less the Markdown fence of a paste from an issue. The newlines stay, so that line numbers do."""
    fenced = _FENCED.fullmatch(text.rstrip())
    return fenced[1] + fenced[2] if fenced else text


def unseen_character(text: str, line: int) -> str | None:
    """Advice for a syntax error at that line, if the cause may be one that an editor does not show."""
    near = "".join(islice(each_line(text), max(line - 2, 0), line))
    found = next((name for character, name in _UNSEEN.items() if character in near), None)
    return found and f"This line or the one above has {found}. Type it again with ordinary spaces."

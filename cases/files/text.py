"""The one place where a user's file becomes text."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from specparity.backends import UsageError
from specparity.cases.limits import SizeLimit

_CHUNK = 2**20
_GZIP_MAGIC = b"\x1f\x8b"
# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = {
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-8": codecs.BOM_UTF8,
}
_FENCED = re.compile(r"(\n*)```\w*[ \t]*(\n.*)```", re.DOTALL)
# They look like a space or like nothing, and come with text that is copied from a web page.
_UNSEEN = {"\xa0": "a no-break space", "\u202f": "a no-break space", "\u200b": "a zero-width space"}


def read_text(path: str | os.PathLike[str], limit: SizeLimit) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, gzipped or not, less its byte-order mark.

    Line endings stay as they are. The file is read once, so it may be a pipe.
    """
    name = os.fspath(path)
    data = _read_bytes(name, limit)
    if data.startswith(_GZIP_MAGIC):
        data = _unzip(name, data, limit)
    encoding = encoding_of(data)
    data = data.removeprefix(_BYTE_ORDER_MARKS[encoding])
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(split_lines(data[: error.start].decode(encoding)))
        raise UsageError(
            f"{name}:{line}: Byte 0x{data[error.start]:02x} is not valid {encoding.upper()}. Save the file "
            "as UTF-8. If it is a spreadsheet or another binary file, export it as text first."
        ) from None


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


def _read_bytes(name: str, limit: SizeLimit) -> bytes:
    try:
        if Path(name).is_dir():
            raise UsageError(f"{name or repr(name)}: This is a folder. Name a file in it.")
        with Path(name).open("rb") as file:
            _check_size(name, os.fstat(file.fileno()).st_size, limit)
            return _read_to_limit(name, file, limit)
    except FileNotFoundError:
        raise UsageError(f"{name}: No such file. Check the path.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"{name}: Cannot read it ({reason}). Check the path and its permissions.") from None


def _unzip(name: str, data: bytes, limit: SizeLimit) -> bytes:
    try:
        return _read_to_limit(name, gzip.GzipFile(fileobj=io.BytesIO(data)), limit)
    except (OSError, EOFError, zlib.error):
        raise UsageError(f"{name}:1: The gzip data is damaged or cut off. Copy the file again.") from None


def _read_to_limit(name: str, file: io.BufferedIOBase, limit: SizeLimit) -> bytes:
    """A pipe, a device and an archive do not tell their size."""
    data = io.BytesIO()
    while chunk := file.read(_CHUNK):
        data.write(chunk)
        _check_size(name, data.tell(), limit)
    return data.getvalue()


def _check_size(name: str, size: int, limit: SizeLimit) -> None:
    if size > limit.size:
        raise UsageError(f"{name}:1: {limit.refusal}")


def encoding_of(data: bytes) -> str:
    for encoding, mark in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    # With no mark, only zero bytes that pad mostly ASCII text give a wide encoding away.
    # A faulty model's output can hold zero bytes too, but not in that pattern.
    head = data[:4096]
    if b"\0" in head:
        for encoding in _BYTE_ORDER_MARKS:
            sample = head.decode(encoding, errors="replace")
            if "\0" not in sample and sum(map(str.isascii, sample)) > max(1, len(sample) / 2):
                return encoding
    return "utf-8"

"""A checkpoint's files, of which the large ones are only ever read in part."""

import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from specparity.backends import UsageError
from specparity.cases.limits import CHECKPOINT_FILE
from specparity.doctor.remarks import Problem

LFS_POINTER = b"version https://git-lfs"
LFS_REASON = "is a Git LFS pointer, not the file itself"


class DamagedError(Exception):
    """A file is there, and is not what its name promises."""

    def __init__(self, files: "Files", file: str, reason: str) -> None:
        super().__init__(f"{file} of {files.name} {reason}.")
        advice = "Run `git lfs pull` there." if reason == LFS_REASON else "Download or export the file again."
        self.problem = Problem("damaged_file", "error", str(self), advice)


class UnreadableError(Exception):
    """A file may well be sound, but cannot be read from here."""


class Files(ABC):
    name: str

    @abstractmethod
    def listing(self) -> list[str]:
        """The names at the top level, as far as they can be known."""

    @abstractmethod
    def on_disk(self, file: str) -> Path | None:
        """The file, if reading it takes no download."""

    def fetch(self, file: str) -> Path | None:
        """A small file, or None if there is none."""
        return self.on_disk(file)

    def read_range(self, file: str, start: int, length: int) -> tuple[bytes, int]:
        """Up to `length` bytes, and the size of the whole. Raises FileNotFoundError."""
        if (path := self.on_disk(file)) is None:
            raise FileNotFoundError(file)
        try:
            with path.open("rb") as stream:
                stream.seek(start)
                return stream.read(length), path.stat().st_size
        except OSError as error:
            raise UsageError(f"Cannot read {path} ({error.strerror}). Check its permissions.") from None

    def read_small(self, file: str) -> bytes | None:
        if (path := self.fetch(file)) is None:
            return None
        if (size := path.stat().st_size) > CHECKPOINT_FILE.size:
            raise UsageError(f"{file} of {self.name}: {CHECKPOINT_FILE.refusal}")
        data, _ = self.read_range(file, 0, size)
        if data.startswith(LFS_POINTER):
            raise DamagedError(self, file, LFS_REASON)
        return data

    def read_json(self, file: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        data = self.read_small(file)
        return {} if data is None else self.parse_object(file, data)

    def parse_object(self, file: str, data: bytes) -> dict[str, Any]:
        try:
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise DamagedError(self, file, f"holds invalid JSON ({error})") from None
        if not isinstance(document, dict):
            raise DamagedError(self, file, "holds JSON that is not an object")
        return document


class Folder(Files):
    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self._path = path

    def listing(self) -> list[str]:
        # A GGUF model is one file.
        return [self._path.name] if self._path.is_file() else sorted(p.name for p in self._path.iterdir())

    def on_disk(self, file: str) -> Path | None:
        # Unlike Path's, this isfile takes any string.
        return self._path / file if is_inside(file) and os.path.isfile(self._path / file) else None  # noqa: PTH113


def is_inside(file: str) -> bool:
    """Indexes and descriptions name other files, and must not lead us out of the checkpoint."""
    return not Path(file).anchor and ".." not in Path(file).parts

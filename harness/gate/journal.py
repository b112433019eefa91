"""A gate's results so far: one file for each step, so that none is ever half there or there twice."""

import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from specparity.backends import UsageError
from specparity.files import write_atomically
from specparity.gate.matrix import digest
from specparity.gate.paths import user_path
from specparity.gate.records import Record

VERSION = 1
BUNDLES = "bundles"


class Journal:
    def __init__(self, out: Path) -> None:
        self.out = user_path(out).absolute()
        self.folder = self.out / "journal"
        self._mark = self.folder / "unfinished"
        self._baseline = self.folder / "baseline"

    def unfinished(self) -> set[str]:
        """The keys of the steps whose attempt has not ended. Parts of a gate can share a folder."""
        try:
            return set(self._mark.read_text(encoding="utf-8").split())
        except (OSError, ValueError):
            return set()

    def recorded(self) -> set[str]:
        """The steps' keys."""
        return {path.stem for path in self.folder.glob("*.json")}

    def baseline_name(self) -> str | None:
        """What these results were last judged against."""
        try:
            return self._baseline.read_text(encoding="utf-8")
        except (OSError, ValueError):
            return None

    def name_baseline(self, name: str | None) -> None:
        if name:
            write_atomically(self._baseline, name.encode(errors="replace").decode())
        else:
            self._baseline.unlink(missing_ok=True)

    def begin(self, keys: Collection[str], forget: Collection[str]) -> None:
        """The mark comes last, so that a kill in between cannot make old records look like this attempt's."""
        with self.writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            for leftover in (*self.out.glob(".writing-*"), *self.folder.glob(".writing-*")):
                shutil.rmtree(leftover, ignore_errors=True)
            for key in forget:
                self.forget(key)
            self._set_unfinished(self.unfinished() - set(forget) | set(keys))

    def finish(self, keys: Collection[str]) -> None:
        self._set_unfinished(self.unfinished() - set(keys))

    def read(self, key: str) -> Record | None:
        """None also for a file that a power cut has damaged."""
        path = self._path(key)
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] != VERSION:
                raise UsageError(
                    f"{path} has the version {stored['version']!r}, and this release reads {VERSION}. "
                    "Use one release throughout, or start again with --fresh."
                )
            return Record(**stored["record"]) if stored["checksum"] == digest(stored["record"]) else None
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return None

    def write(self, record: Record, files: Mapping[str, bytes]) -> Record:
        """The record as it will be read back. Its bundles go first, so that it never names a missing one."""
        fields = json.loads(json.dumps(asdict(record), default=str))
        with self.writing():
            self.forget(record.key)
            for name, content in files.items():
                (self.out / name).parent.mkdir(parents=True, exist_ok=True)
                (self.out / name).write_bytes(content)
            stored = {"version": VERSION, "checksum": digest(fields), "record": fields}
            write_atomically(self._path(record.key), json.dumps(stored))
        return Record(**fields)

    def files(self, key: str) -> dict[str, bytes]:
        return read_bundles(self.out, key)

    def forget(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)
        for bundle in _bundles(self.out, key):
            shutil.rmtree(bundle, ignore_errors=True)

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"Cannot write to {self.out}: {error.strerror or error}. Put that right and run the same "
                "command again: it goes on from what is saved."
            ) from error

    def _set_unfinished(self, keys: Collection[str]) -> None:
        if keys:
            write_atomically(self._mark, "\n".join(sorted(keys)))
        else:
            self._mark.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json"


def bundle_name(name: str, key: str) -> str:
    """Two engines can have one version, and so would give their bundles one name."""
    return f"{BUNDLES}/{name}-{key[:8]}"


def read_bundles(out: Path, key: str) -> dict[str, bytes]:
    """The files of a step's bundles, by their paths from `out`."""
    paths = (path for bundle in _bundles(out, key) for path in bundle.rglob("*") if path.is_file())
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}


def _bundles(out: Path, key: str) -> list[Path]:
    return list(out.glob(bundle_name("*", key)))

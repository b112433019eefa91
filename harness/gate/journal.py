"""A gate's results so far: one file for each step, so that none is ever half there or there twice.

The folders may hold a user's files too. Only a record that reads as ours is deleted, with its bundles.
"""

import contextlib
import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec

from specparity.backends import UsageError
from specparity.backends.cache_bound import WRITING
from specparity.files import write_atomically
from specparity.gate.matrix import digest
from specparity.gate.paths import user_path
from specparity.gate.records import Record
from specparity.reporting.encoding import as_dict, to_json
from specparity.saving import BUNDLES

VERSION = 1
_RECORDS = "[0-9a-f]" * 16 + ".json"


class JournalState(msgspec.Struct):
    #: The steps whose run has not ended. Parts of a gate can share a folder.
    unfinished: set[str] = set()
    #: What the results were last judged against.
    baseline: str | None = None
    #: By step: the build that it last had here, and that build's generation.
    builds: dict[str, tuple[str, int]] = {}


class Journal:
    def __init__(self, out: Path) -> None:
        self.out = user_path(out).absolute()
        self.folder = self.out / "journal"
        self._state = self.folder / "specparity.state"
        self._superseded = self.folder / "specparity.superseded"
        self.state = self._read_state()

    @property
    def is_superseded(self) -> bool:
        """Whether a later gate was given this folder, and ended before it began the journal."""
        return self._superseded.exists()

    def supersede(self) -> None:
        with contextlib.suppress(OSError):
            self._superseded.touch()

    def records(self) -> dict[str, Record]:
        """By key. One that a power cut has damaged is left out."""
        found = (self._read(path) for path in sorted(self.folder.glob(_RECORDS)))
        return {record.key: record for record in found if record}

    def begin(self, keys: Collection[str], forget: Collection[Record]) -> None:
        """The state comes last, so that a kill in between cannot make old records look like this run's."""
        for leftover in (*self.out.glob(f"{WRITING}*"), *self.folder.glob(f"{WRITING}*")):
            shutil.rmtree(leftover, ignore_errors=True)
        for record in forget:
            self._forget(record)
            self.state.unfinished.discard(record.key)
            if record.is_final:
                self.state.builds[record.key] = record.build, record.origin.generation if record.origin else 1
        self.state.unfinished.update(keys)
        self.save_state()
        self._superseded.unlink(missing_ok=True)

    def save_state(self) -> None:
        write_atomically(self._state, to_json(self.state))

    def write(self, record: Record, files: Mapping[str, bytes]) -> None:
        """If the disk is full, the record is still tried without its bundles."""
        if replaced := self._read(self._path(record.key)):
            self._forget(replaced, keep=record)
        try:
            for name, content in files.items():
                (self.out / name).parent.mkdir(parents=True, exist_ok=True)
                (self.out / name).write_bytes(content)
        except OSError:
            for bundle in _bundles(self.out, record):
                shutil.rmtree(bundle, ignore_errors=True)
            raise
        finally:
            fields = as_dict(record)
            stored = {"version": VERSION, "checksum": digest(fields), "record": fields}
            write_atomically(self._path(record.key), json.dumps(stored))

    def has_bundles(self, record: Record) -> bool:
        return all(bundle.is_dir() for bundle in _bundles(self.out, record))

    def _forget(self, record: Record, keep: Record | None = None) -> None:
        if keep is None:
            self._path(record.key).unlink(missing_ok=True)
        for bundle in set(_bundles(self.out, record)) - set(_bundles(self.out, keep) if keep else ()):
            shutil.rmtree(bundle, ignore_errors=True)

    def _read(self, path: Path) -> Record | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            stored = json.loads(path.read_bytes())
            if stored["checksum"] == digest(stored["record"]) and stored["record"]["key"] == path.stem:
                if stored["version"] != VERSION:
                    raise UsageError(
                        f"{path} has the version {stored['version']!r}, and this release reads {VERSION}. "
                        "Use one release throughout, or give another --out."
                    )
                return msgspec.convert(stored["record"], Record)
        return None

    def _read_state(self) -> JournalState:
        with contextlib.suppress(OSError, ValueError, msgspec.ValidationError):
            return msgspec.convert(json.loads(self._state.read_bytes()), JournalState)
        # 0.1.0 kept the baseline's name in a file of its own.
        with contextlib.suppress(OSError, ValueError):
            return JournalState(baseline=(self.folder / "baseline").read_text(encoding="utf-8"))
        return JournalState()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json"


def bundle_name(name: str, key: str) -> str:
    """Two engines can have one version, and so would give their bundles one name."""
    return f"{BUNDLES}/{name}-{key[:8]}"


def read_bundles(out: Path, record: Record) -> dict[str, bytes]:
    """The files of a step's bundles, by their paths from `out`."""
    paths = (path for bundle in _bundles(out, record) for path in bundle.rglob("*") if path.is_file())
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}


def _bundles(out: Path, record: Record) -> Iterator[Path]:
    """A shard's record comes from elsewhere, so it may name nothing but a bundle of its own step."""
    for name in (Path(finding.bundle).name for finding in record.findings if finding.bundle):
        if name.endswith(f"-{record.key[:8]}"):
            yield out / BUNDLES / name

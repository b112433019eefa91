"""The cache of plain results: one small file for each, named by all that could change it."""

import contextlib
import hashlib
import os
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from specparity.backends import Request, fingerprint, wire
from specparity.backends.cache_bound import PLAIN, bound_of, mark_used
from specparity.backends.registry import adapter_location, find_backend
from specparity.backends.worker.client import find_python
from specparity.files import cache_folder, cache_root, write_atomically
from specparity.runner.pool import EnginePool

# What a shell, a terminal, a test runner or a CI job changes from one run to the next. Any other variable may
# be read by the engine.
_VOLATILE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|PS\d|STY|WINDOWID|DISPLAY|SPECPARITY_(CACHE_\w+|API_KEY|ONE_ENGINE)"
    r"|(TERM|COLORTERM|ITERM|TMUX|SSH|XDG_SESSION|VSCODE|DBUS|PYTEST|HYPOTHESIS|GITHUB|RUNNER|CI|BUILDKITE)(_\w+)?"
)


class PlainCache:
    """Never an obstacle: an entry that cannot be read is a miss, and one that cannot be written is lost.

    What an engine loads is known only once it has run. So a setup has an index, with the files that its
    plain engine has loaded and a random epoch. Entries are filed under the epoch, which ends with any change
    to those files.
    """

    def __init__(
        self, key: str | None, loaded_files: Callable[[], Sequence[fingerprint.Signature] | None]
    ) -> None:
        """`key` is from `setup_key`, or None to cache nothing. `loaded_files` asks the plain engine."""
        self._loaded_files = loaded_files
        self._folder = cache_folder(PLAIN)
        self._bound = bound_of(cache_root())
        self._bound.trim()
        self._setup_key = key
        index = self._read(self._path("index")) if self._setup_key else None
        if index and not fingerprint.are_unchanged(index["files"]):
            index = None
        self._is_inherited = index is not None
        self._epoch: str = index["epoch"] if index else secrets.token_hex(8)
        self._files: set[fingerprint.Signature] = set(map(tuple, index["files"] if index else ()))
        self._files_noted: int | None = None
        #: How often something that an earlier command wrote has been read.
        self.inherited_reads = 0
        self._written: set[str] = set()

    def get(self, *key: object) -> Any:
        if self._setup_key is None or not (self._is_inherited or self._written):
            return None
        value = self._read(path := self._path(self._epoch, key))
        self.inherited_reads += value is not None and path.name not in self._written
        return value

    def put(self, value: object, *key: object) -> None:
        if self._setup_key is not None and self._note_loaded_files():
            self._write(path := self._path(self._epoch, key), value)
            self._written.add(path.name)

    def discard(self) -> None:
        """Nothing that was written before is read again, by this run or a later one."""
        self._epoch, self._files, self._files_noted = secrets.token_hex(8), set(), None
        self._is_inherited, self._written = False, set()
        with contextlib.suppress(OSError):
            self._path("index").unlink()

    def wave_keys(self, name: str, waves: Sequence[Sequence[Request]]) -> list[tuple[object, ...]]:
        """A file for each wave, since a long run as one text would double its memory."""
        parts = ([wave, fingerprint.of_named_files([r.options for r in wave if r.options])] for wave in waves)
        whole = self._setup_key and _sha256("".join(_sha256(wire.dumps(part)) for part in parts))
        return [(name, whole, place) for place in range(len(waves))]

    def _note_loaded_files(self) -> bool:
        """Whether the index has all that the plain engine has loaded by now."""
        if (loaded := self._loaded_files()) is None:
            return False
        if len(loaded) != self._files_noted:
            # Another run may be adding to the same epoch.
            index = self._read(self._path("index"))
            self._files.update(
                loaded, map(tuple, index["files"] if index and index["epoch"] == self._epoch else ())
            )
            if not self._write(self._path("index"), {"epoch": self._epoch, "files": sorted(self._files)}):
                return False
            self._files_noted = len(loaded)
        with contextlib.suppress(OSError):
            mark_used(self._path("index"))
        return True

    def _read(self, path: Path) -> Any:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            checksum, _, content = path.read_text(encoding="utf-8").partition("\n")
            if checksum == _sha256(content):
                mark_used(path)
                return wire.loads(content)
        return None

    def _write(self, path: Path, value: object) -> bool:
        content = wire.dumps(value)
        text = f"{_sha256(content)}\n{content}"
        self._bound.count(len(text))
        try:
            write_atomically(path, text, private=True)
        except OSError:
            return False
        finally:
            self._bound.trim()
        return True

    def _path(self, *key: object) -> Path:
        name = _sha256(wire.dumps([self._setup_key, key]))
        return self._folder / name[:2] / name[2:]


def setup_key(engines: EnginePool) -> str | None:
    """Changes with all that is known to shape an engine's outputs before it starts. None for a server."""
    if not engines.model.fingerprint:
        return None
    setup = engines.setup
    inherited = {name: value for name, value in sorted(os.environ.items()) if not _VOLATILE.fullmatch(name)}
    # An inherited folder may be the whole home.
    files = [value for value in inherited.values() if os.path.isfile(value)]  # noqa: PTH113
    # Our own code shapes the results too. A built-in adapter lies in the same folder as the rest.
    code = dict.fromkeys([adapter_location(find_backend(setup.backend)), Path(wire.__file__).parent])
    return fingerprint.digest(
        replace(setup, python=find_python(setup.python), timeout=0),
        engines.model.fingerprint,
        engines.any().import_path(),
        inherited,
        fingerprint.of_named_files([setup.options, setup.env, files]),
        [fingerprint.of_files(place) for place in code],
    )


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

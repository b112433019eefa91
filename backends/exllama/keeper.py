"""Takes a TabbyAPI server's drafter away, and puts it back however the run ends.

That is done by a process outside the worker's group, since Ctrl-C or a hang kills the group at once. It
puts the drafter back when its input ends, and holds a lock until then, for the next launch to wait on.
"""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import fingerprint, watchdog
from ..errors import UsageError
from ..values import Setup
from .tabby_server import TabbyServer


class Keeper:
    def __init__(self, setup: Setup, settings: Mapping[str, Any], drafter: str) -> None:
        """Returns once the server is plain."""
        self._process = process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # `python -m` puts its folder on the import path.
            cwd=_folder(),
            text=True,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        watchdog.set_mark(process.pid, None)
        assert process.stdin is not None
        assert process.stdout is not None
        print(json.dumps([asdict(setup), settings, drafter]), file=process.stdin, flush=True)
        if trouble := json.loads(process.stdout.readline() or '"The process that reloads it has died."'):
            self.put_back()
            await_return(setup, besides=trouble)
            raise UsageError(f"{trouble} The server is as it was.")

    def put_back(self) -> None:
        self._process.communicate()


def await_return(setup: Setup, besides: str = "") -> None:
    """Wait until no keeper has the server. Raises UsageError, once, if the last one could not restore it."""
    with _locked(setup) as note:
        if note.exists():
            trouble = note.read_text(encoding="utf-8")
            note.unlink()
            raise UsageError(f"{besides} The server was not left as it was found. {trouble}".strip())


def _folder() -> Path:
    cache = os.environ.get("SPECPARITY_CACHE_DIR") or Path.home() / ".cache" / "specparity"
    folder = Path(cache, "tabbyapi").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextlib.contextmanager
def _locked(setup: Setup, folder: Path | None = None) -> Iterator[Path]:
    """Gives the path of the server's note. SQLite is the standard library's one portable file lock."""
    stem = (folder or _folder()) / fingerprint.digest(setup.spec_url)[:16]
    with contextlib.closing(sqlite3.connect(stem.with_suffix(".lock"), timeout=setup.start_timeout)) as lock:
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            raise UsageError(
                f"Another run is still reloading {setup.spec_url}. Wait for it to end."
            ) from error
        yield stem.with_suffix(".txt")


def _keep(setup: Setup, settings: Mapping[str, Any], drafter: str) -> None:
    server = TabbyServer(setup.spec_url or "", setup)
    way_back = f"It had {json.dumps(settings)} and the drafter {drafter}; restart it to have them again."
    with _locked(setup, Path.cwd()) as note:
        found = server.loaded()
        note.write_text(f"The run was killed while it was without its drafter. {way_back}", encoding="utf-8")
        trouble = _reload(server, settings, None, found)
        with contextlib.suppress(OSError):
            print(json.dumps(trouble), flush=True)
        sys.stdin.read()
        if trouble := _reload(server, settings, drafter, found):
            note.write_text(f"{trouble} {way_back}", encoding="utf-8")
        else:
            note.unlink()


def _reload(
    server: TabbyServer, settings: Mapping[str, Any], drafter: str | None, found: Mapping[str, Any]
) -> str:
    """What went wrong, if anything did."""
    try:
        server.reload(settings, drafter)
        now = server.loaded()
    except Exception as error:
        return str(error) or repr(error)
    changes = [f"{name}={now[name]} in place of {found[name]}" for name in found if now[name] != found[name]]
    return f"A reload gives {', '.join(changes)}. List that under `use_as_default`." if changes else ""


if __name__ == "__main__":
    given, *rest = json.loads(sys.stdin.readline())
    _keep(Setup(**given), *rest)

"""Runs snippets before they are written down, as a maintainer would: each in an empty folder."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from specparity.backends import Setup, UsageError
from specparity.backends.errors import EngineError
from specparity.backends.registry import find_backend
from specparity.backends.repro import HOME_MARK
from specparity.backends.snippets.host import SCRIPT, SnippetHost
from specparity.backends.standalone import Json
from specparity.backends.worker.client import Worker, find_python

# After this, a report's further snippets are not run.
_SECONDS_FOR_ALL = 300.0
# Two starts of a large model. A snippet that takes longer is of no use to a maintainer either.
_SECONDS_FOR_ONE = 600.0
_LOG_LINES = 400


class SnippetRunner:
    """Use it once the run's own engines are closed."""

    def __init__(self, doing: Callable[[str], None], *, on_accelerators: bool) -> None:
        self._doing, self._on_accelerators = doing, on_accelerators
        self._deadline = time.monotonic() + _SECONDS_FOR_ALL
        self._worker: Worker | None = None
        self._setup: Setup | None = None

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def why_not(self, device: str | None) -> str | None:
        if device not in (None, "cpu") and not self._on_accelerators:
            return "it would take two more starts of the engine on this device"
        return None if self.has_time else "the time for that had run out"

    def recipe(self, setup: Setup, reader: str, model: Path, drafter: Path | None) -> Json | None:
        arguments = reader, str(model), drafter and str(drafter)
        try:
            return dict(self._host(setup).call("recipe", *arguments, timeout=_SECONDS_FOR_ONE))
        except (EngineError, UsageError):
            self.close()
            return None

    def run(self, setup: Setup, script: str, models: Iterable[Path] = (), *, starts_engine: bool) -> Json:
        """What `SnippetHost.run` returns, and the `log`. One that `starts_engine` gets a new process."""
        self._doing("Running the snippet of a bundle's issue.md")
        if starts_engine:
            self.close()
        with tempfile.TemporaryDirectory(prefix="specparity-") as folder:
            Path(folder, SCRIPT).write_text(script, encoding="utf-8")
            for model in models:
                (shutil.copytree if model.is_dir() else shutil.copyfile)(model, Path(folder, model.name))
            try:
                worker = self._host(setup, forks=not starts_engine)
                ended: Json = worker.call("run", folder, timeout=_SECONDS_FOR_ONE)
                if starts_engine:
                    self.close()
                return ended | {"log": worker.log_tail(_LOG_LINES)}
            except (EngineError, UsageError) as error:
                self.close()
                return {"message": str(error), "log": ""}

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _host(self, setup: Setup, *, forks: bool = True) -> Worker:
        wanted = replace(setup, model="", options={})
        if self._worker is None or wanted != self._setup:
            self.close()
            # An adapter's own imports may set variables that a snippet has to set for itself.
            preload = find_backend(setup.backend).preload if forks else None
            self._worker, self._setup = Worker(setup.python, setup.env, preload, setup.unset_env), wanted
            self._worker.create(f"{SnippetHost.__module__}:{SnippetHost.__name__}", Path(), ())
        return self._worker


def reaching_servers(setup: Setup, path: str | None) -> Setup:
    """For a snippet that launches them: with their program on PATH, and no proxy before the loopback."""
    shell: Mapping[str, Any] = setup.environment(os.environ)
    folders = [str(Path(path.replace(HOME_MARK, "~")).expanduser().absolute())] if path else []
    places = os.pathsep.join(
        [*folders, str(Path(find_python(setup.python)).parent), shell.get("PATH", os.defpath)]
    )
    return replace(
        setup, env={**setup.env, "PATH": places, "no_proxy": f"{shell.get('no_proxy', '')},127.0.0.1"}
    )

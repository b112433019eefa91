"""Runs commands in the environment that is being built."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

# Through these, pip would count the caller's packages as installed, or install somewhere else.
_REDIRECTING_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PIP_USER", "PIP_TARGET", "PIP_PREFIX")


class InstallError(Exception):
    """The message names the cause and the way out."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Environment:
    folder: Path
    jobs: int = 1

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def packages(self) -> Path:
        return self.folder / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"

    @property
    def scratch(self) -> Path:
        """Inside the folder, so that what a killed install leaves is cleared with the rest."""
        return self.folder / "scratch"

    def run(self, *command: str | Path, **variables: str) -> None:
        inherited = {name: value for name, value in os.environ.items() if name not in _REDIRECTING_VARIABLES}
        line = [str(word) for word in command]
        # Stdout is kept for the interpreter's path.
        status = subprocess.call(line, env=inherited | variables, stdin=subprocess.DEVNULL, stdout=2)
        if status:
            raise InstallError(f"this command ended with status {status}:\n{shlex.join(line)}")

    def pip(self, *arguments: str | Path, **variables: str) -> None:
        self.run(self.python, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments, **variables)

    def install(self, *arguments: str | Path, **variables: str) -> None:
        # The wheel asks for CUDA libraries that are left out on purpose, and bytecode is written at the end.
        self.pip("install", "--no-warn-conflicts", "--no-compile", *arguments, **variables)

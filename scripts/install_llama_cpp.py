"""Installs conda-forge's CPU build of llama.cpp in a folder of its own, and prints llama-server's path."""

from __future__ import annotations

import shlex
import shutil
import sys
from pathlib import Path

from install_command import install_main
from vllm_recipe.environment import Environment, InstallError, say
from vllm_recipe.folder import claim, is_complete, mark_complete

BUILD = "9222"


class CondaEnvironment(Environment):
    @property
    def prefix(self) -> Path:
        """micromamba takes no folder that holds anything, and ours holds its marker."""
        return self.folder / "conda"

    @property
    def python(self) -> Path:
        """The program that a finished install must have, which here is no interpreter."""
        return self.prefix / "bin" / "llama-server"


def ensure_installed(folder: Path) -> Path:
    environment = CondaEnvironment(folder)
    server, stamp = environment.python, f"llama.cpp {BUILD}, in {folder}"
    if is_complete(environment, stamp):
        return server
    if (micromamba := shutil.which("micromamba")) is None:
        raise InstallError(
            "there is no micromamba on PATH. Install it (https://mamba.readthedocs.io), or get llama.cpp "
            "another way and put its llama-server on PATH."
        )
    with claim(environment, stamp) as needs_install:
        if needs_install:
            say(f"Installing llama.cpp {BUILD} into {folder}. This happens once.")
            source = ("--override-channels", "-c", "conda-forge", f"llama.cpp={BUILD}=cpu*")
            environment.run(micromamba, "create", "--yes", "--quiet", "-p", environment.prefix, *source)
            environment.run(server, "--version")
            mark_complete(environment, stamp)
    return server


def test_command(server: Path) -> str:
    return f"pytest --backend llama-cpp --engine {shlex.quote(f'llama_server={server}')}"


def main(arguments: list[str]) -> int:
    return install_main(
        arguments,
        __doc__,
        engine="llama.cpp",
        folder_name=f"llama.cpp-{BUILD}",
        ensure_installed=ensure_installed,
        test_command=test_command,
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

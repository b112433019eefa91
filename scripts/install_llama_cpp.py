"""Installs conda-forge's CPU build of llama.cpp in a folder of its own, and prints llama-server's path."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import sys
from pathlib import Path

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


def default_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "specparity-dev", f"llama.cpp-{BUILD}")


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


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", type=Path, default=default_folder(), help="default: %(default)s"
    )
    folder = parser.parse_args(arguments).folder
    try:
        server = ensure_installed(folder.expanduser().resolve())
    except (InstallError, OSError) as error:
        say(f"Cannot install llama.cpp: {error}")
        return 2
    except KeyboardInterrupt:
        say("Interrupted. The next call starts over.")
        return 130
    print(server, flush=True)
    option = shlex.quote(f"llama_server={server}")
    say(f"llama.cpp is ready. Test it with:\npytest --backend llama-cpp --engine {option}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

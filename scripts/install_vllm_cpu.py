"""Sets up vLLM for an x86-64 CPU in an environment of its own, and prints that environment's python."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from pathlib import Path

from vllm_recipe.environment import Environment, InstallError, say
from vllm_recipe.folder import claim, is_complete, mark_complete
from vllm_recipe.machine import check_machine
from vllm_recipe.releases import DEFAULT, RELEASES, Release
from vllm_recipe.steps import install


def default_folder(release: Release) -> Path:
    """Outside the checkout, so that a fresh clone need not compile again."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "specparity-dev", f"vllm-{release.version}")


def ensure_installed(release: Release, folder: Path, jobs: int) -> Path:
    environment = Environment(folder, jobs)
    # An environment's scripts hold its path, so one that was moved is out of date too.
    stamp = f"vllm {release.version}, recipe {release.recipe}, in {folder}"
    if not is_complete(environment, stamp):
        check_machine(release.version)
        with claim(environment, stamp) as needs_install:
            if needs_install:
                say(f"Installing vLLM {release.version} into {folder}. This happens once, and takes minutes.")
                install(environment, release)
                mark_complete(environment, stamp)
    return environment.python


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", type=Path, help="default: ~/.cache/specparity-dev/vllm-RELEASE"
    )
    parser.add_argument("--release", choices=RELEASES, default=DEFAULT.version, help="default: %(default)s")
    parser.add_argument(
        "--jobs", type=int, default=_default_jobs(), help="compilers at a time (default: %(default)s)"
    )
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    return options


def _default_jobs() -> int:
    # Each compiler reads torch's headers, which takes gigabytes, and containers report the host's cores.
    return min(os.cpu_count() or 1, 4)


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    release = RELEASES[options.release]
    folder = options.folder or default_folder(release)
    try:
        python = ensure_installed(release, folder.expanduser().resolve(), options.jobs)
    except (InstallError, OSError) as error:
        say(f"Cannot install vLLM: {error}")
        return 2
    except KeyboardInterrupt:
        say("Interrupted. The next call starts over.")
        return 130
    print(python, flush=True)
    say(f"vLLM is ready. Test it with:\npytest --backend vllm --python {shlex.quote(str(python))}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

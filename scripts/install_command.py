"""What the install scripts have in common: the folder, and how they end."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from vllm_recipe.environment import InstallError, say


def install_main(
    arguments: list[str],
    description: str | None,
    *,
    engine: str,
    folder_name: str,
    ensure_installed: Callable[[Path], Path],
    test_command: Callable[[Path], str],
) -> int:
    """`ensure_installed` returns the program to run, which is all that goes to stdout."""
    # Outside the checkout, so that a fresh clone need not install again.
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "specparity-dev", folder_name)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", type=Path, default=default, help="default: %(default)s"
    )
    folder = parser.parse_args(arguments).folder
    try:
        program = ensure_installed(folder.expanduser().resolve())
    except (InstallError, OSError) as error:
        say(f"Cannot install {engine}: {error}")
        return 2
    except KeyboardInterrupt:
        say("Interrupted. The next call starts over.")
        return 130
    print(program, flush=True)
    say(f"{engine} is ready. Test it with:\n{test_command(program)}")
    return 0

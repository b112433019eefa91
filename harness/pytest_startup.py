"""Loaded by pytest wherever specparity is installed. Unused, it only keeps bundles from being collected.

It does two things for projects that have asked for `specparity.pytest_plugin`, both of which must
happen before a conftest could do them:

- Short option names are handed out only after every conftest has taken its own.
- pytest looks for the project before it knows our options, and takes the path in `--python /some/python`
  for a test path. It then misses the project's conftest and settings, so we start it again, with
  `--python=/some/python`.
"""

import os
import re
import shlex
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from specparity.options import PYTEST_OPTIONS

PLUGIN = "specparity.pytest_plugin"
LONG_PREFIX = "--specparity-"
_ADDOPTS = "PYTEST_ADDOPTS"
_OPT_IN_FILES = ("conftest.py", "pyproject.toml", "pytest.toml", "pytest.ini", "tox.ini", "setup.cfg")
# They may not exist yet, but will when xdist's workers read the same arguments, and those cannot restart.
_FOLDERS_TO_MAKE = ("-out", "-database")
_FLAGS_WITH_VALUES = {
    flag
    for option in PYTEST_OPTIONS
    if option.metavar
    for flag in (option.flag, LONG_PREFIX + option.flag[2:])
}

#: Present while the first conftests load. What is put there is called once they have, with the arguments.
AFTER_CONFTESTS = pytest.StashKey[list[Callable[[list[str]], None]]]()
_RESTART_WITH = pytest.StashKey[tuple[list[str], list[str]]]()


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None, Any, None]:
    given = [str(argument) for argument in early_config.invocation_params.args]
    if (restart := _arguments_for_restart(given)) is not None:
        early_config.stash[_RESTART_WITH] = restart
        early_config.known_args_namespace.noconftest = True
        args.clear()
    callbacks = early_config.stash[AFTER_CONFTESTS] = []
    yield
    del early_config.stash[AFTER_CONFTESTS]
    for callback in callbacks:
        callback(args)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if _RESTART_WITH not in config.stash:
        return None
    settings, typed = config.stash[_RESTART_WITH]
    os.environ[_ADDOPTS] = shlex.join(settings)
    return pytest.main(typed, list(config.invocation_params.plugins or ()))


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """A bundle's test is for its engine's repository, and may be a stranger's code. It runs only if named."""
    is_bundled = collection_path.name == "test_regression.py" and all(
        collection_path.with_name(name).is_file() for name in ("manifest.json", "repro.py")
    )
    return is_bundled or None


def _arguments_for_restart(given: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """Those of PYTEST_ADDOPTS, and those typed.

    None unless the project has asked for us and pytest has taken one of our values for a test path.
    """
    added = shlex.split(os.environ.get(_ADDOPTS, ""))
    args = [*added, *given]
    joined = _join_paths_to_flags(args, _FLAGS_WITH_VALUES)
    if joined == args:
        return None
    settings = b"".join(_read(folder / name) for folder in _project_folders(joined) for name in _OPT_IN_FILES)
    if PLUGIN.encode() not in settings and not any(argument.endswith(PLUGIN) for argument in args):
        return None
    # A flag that the project defines is its own, and may be a switch that a real test path follows.
    ours = {
        flag
        for flag in _FLAGS_WITH_VALUES
        if not re.search(f"addoption[^)]*['\"]{flag}['\"]".encode(), settings)
    }
    restart = _join_paths_to_flags(added, ours), _join_paths_to_flags(given, ours)
    return None if [*restart[0], *restart[1]] == args else restart


def _join_paths_to_flags(args: Sequence[str], flags: set[str]) -> list[str]:
    joined: list[str] = []
    for argument in args:
        if joined and joined[-1] in flags and (joined[-1].endswith(_FOLDERS_TO_MAKE) or _is_path(argument)):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _is_path(argument: str) -> bool:
    try:
        return bool(argument) and Path(argument).exists()
    except (OSError, ValueError):
        return False


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _project_folders(args: Sequence[str]) -> Iterator[Path]:
    """Where pytest would have looked."""
    paths = [Path(name) for argument in args if _is_path(name := argument.partition("::")[0])]
    for path in paths or [Path.cwd()]:
        yield from (path, *path.absolute().parents, *path.glob("test*"))

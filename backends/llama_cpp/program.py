"""Finds `llama-server`, and asks it what it can do. Its flags move from build to build."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .. import fingerprint
from ..errors import UsageError
from ..values import Setup
from ..worker.client import find_python

NAME = "llama-server"
#: The `--engine` option that names the binary.
PATH_OPTION = "llama_server"
CHECKED_BUILD = "b9222"
# A build for a GPU wakes its driver even to print its help.
_ANSWER_SECONDS = 120.0
# Help is in two columns, and a flag's names that do not fit in the first get the line to themselves.
_FLAG_LINE = re.compile(r"(?P<names>-[\w-]+(?:, +-[\w-]+)*)(?: (?P<value>\S+))?")
_SECTION_LINE = re.compile(r"-{3,} (\S+)")


@dataclass(frozen=True)
class Flag:
    names: tuple[str, ...]
    #: How the help writes its value. None for a switch.
    value: str | None
    section: str


class Program:
    def __init__(self, setup: Setup) -> None:
        self.path = _find(setup)
        for name in setup.env:
            if name.startswith("LLAMA_ARG_"):
                raise UsageError(
                    f"--env {name}: give llama-server's flags with --engine, as in ctx_size=8192."
                )
        # Such variables stand for flags, and could turn speculation on for the plain side.
        inherited = {
            name: value
            for name, value in setup.environment(os.environ).items()
            if not name.startswith("LLAMA_ARG_")
        }
        # An abort would attach gdb, which takes seconds and pushes the cause out of the log.
        self.env = {"GGML_NO_BACKTRACE": "1"} | inherited

    @cached_property
    def version(self) -> str:
        found = re.search(r"^version: (.+)", self._ask("--version"), re.MULTILINE)
        return found[1].strip() if found else "of unknown version"

    @cached_property
    def flags(self) -> dict[str, Flag]:
        """By each of their names. Those that are listed only to say that they are gone are left out."""
        flags: dict[str, Flag] = {}
        section = ""
        for line in self._ask("--help").splitlines():
            if heading := _SECTION_LINE.match(line):
                section = heading[1]
            elif (found := _FLAG_LINE.match(line)) and "has been removed" not in line:
                names = tuple(re.split(", +", found["names"]))
                flags |= dict.fromkeys(names, Flag(names, found["value"], section))
        return flags

    @cached_property
    def accelerators(self) -> list[str]:
        listed = self._ask("--list-devices").partition("Available devices:")[2]
        devices = re.findall(r"^ +(\w+: .*?) \(\d+ MiB", listed, re.MULTILINE)
        return [device for device in devices if not device.startswith(("BLAS", "CPU"))]

    def fingerprint(self) -> str:
        """Nearly all of the code is in shared libraries, beside the binary or in ../lib."""
        binary = self.path.resolve()
        libraries = [
            path
            for folder in (binary.parent, binary.parent.parent / "lib")
            for path in sorted([*folder.glob("*ggml*"), *folder.glob("*llama*")])
            if path.is_file()
        ]
        return fingerprint.digest([fingerprint.of_files(path) for path in (binary, *libraries)])

    def lacks(self, what: str) -> UsageError:
        return UsageError(
            f"{NAME} {self.version} has no {what}, which specparity needs. It is written for build "
            f"{CHECKED_BUILD}: use that or a later one, and if a later one says this, report it."
        )

    def _ask(self, flag: str) -> str:
        try:
            done = subprocess.run(
                [self.path, flag],
                env=self.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_ANSWER_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UsageError(f"{self.path} does not run: {error}.") from error
        said = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode:
            raise UsageError(
                f"`{self.path} {flag}` fails with status {done.returncode}: {said.strip()[-400:]}"
            )
        return said


def _find(setup: Setup) -> Path:
    if (given := setup.options.get(PATH_OPTION)) is not None:
        path = Path(str(given)).expanduser()
        found = shutil.which(NAME, path=path) if path.is_dir() else shutil.which(path)
        if found is None:
            raise UsageError(f"--engine {PATH_OPTION}={given}: no such program. Give the path of {NAME}.")
        return Path(found).absolute()
    beside, on_path = shutil.which(NAME, path=Path(find_python(setup.python)).parent), shutil.which(NAME)
    if (found := (beside or on_path) if setup.python else (on_path or beside)) is None:
        raise UsageError(
            f"The llama-cpp backend cannot run: there is no {NAME} on PATH or beside the interpreter. "
            f"Install llama.cpp (conda-forge and Homebrew have it), or give --engine {PATH_OPTION}=PATH."
        )
    return Path(found).absolute()

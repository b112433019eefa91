"""Finds what is missing before anything is downloaded."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from .environment import InstallError

CPU_INFO = Path("/proc/cpuinfo")
OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "")) or ["g++"]


def python_headers() -> Path:
    return Path(sysconfig.get_path("include"))


def check_machine(release: str) -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise InstallError(
            f"it needs Linux on x86-64, and this is {platform.system()} on {platform.machine()}."
        )
    if "avx2" not in CPU_INFO.read_text().split():
        raise InstallError("its kernels need AVX2, which this processor does not have.")
    if not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        oldest, newest = (".".join(map(str, release)) for release in (OLDEST_PYTHON, NEWEST_PYTHON))
        raise InstallError(
            f"release {release} needs Python {oldest} to {newest}, and this is "
            f"{platform.python_version()}. Run this command with one of those."
        )
    if shutil.which(compiler()[0]) is None:
        raise InstallError(
            f"there is no {compiler()[0]} to compile its kernels. Install g++ (on Debian: apt-get install "
            "g++), or name a C++ compiler in CXX."
        )
    if not (python_headers() / "Python.h").is_file():
        raise InstallError(
            f"Python's headers are not in {python_headers()}. On Debian: apt-get install python3-dev."
        )
    if find_spec("ensurepip") is None:
        raise InstallError("this Python cannot make environments. On Debian: apt-get install python3-venv.")

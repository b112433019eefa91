"""Paths as users type them. Path's own methods raise on an unknown ~user, and on a name that is too long."""

import os
from pathlib import Path


def user_path(name: str | Path) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111


def exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110


def is_folder(path: str | Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112

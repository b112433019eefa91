"""Where the cache is, and how a file is written so that no reader sees half of it."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from specparity.backends.cache_bound import WRITING


def cache_root() -> Path:
    chosen = os.environ.get("SPECPARITY_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_dir("specparity")).expanduser().absolute()


def cache_folder(name: str) -> Path:
    """For what holds prompts, so only its owner may enter. The root may be anyone's, and is left alone."""
    folder = cache_root() / name
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    return folder


def write_atomically(path: Path, text: str | Iterable[str], *, private: bool = False) -> None:
    """A reader sees the old file or the new one, even if we are killed or another run writes too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=WRITING) as folder:
        staged = Path(folder, path.name)
        with staged.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines([text] if isinstance(text, str) else text)
        if private:
            staged.chmod(0o600)
        staged.replace(path)

"""Opens a bundle's folder or zip."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from specparity.backends import UsageError
from specparity.bundles.manifest import MANIFEST

# Two models of 20 MB, and a hundred times what the longest cases and outputs take.
MOST_BYTES = 200_000_000
MOST_FILES = 1000
_BY_HAND = "If you trust it, unpack it yourself and give the folder."


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The folder that has the manifest. That of a zip lasts as long as the context."""
    if not path.exists():
        raise UsageError(f"There is no bundle {path}. Give a folder that --out has written, or its zip.")
    if path.is_dir() or path.name == MANIFEST:
        yield _find_root(path if path.is_dir() else path.parent, path)
        return
    with tempfile.TemporaryDirectory(prefix="specparity-") as folder:
        try:
            _extract(path, Path(folder))
        except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, EOFError, ValueError) as error:
            raise UsageError(
                f"{path} cannot be read as a zip ({error}). Give a bundle's folder, or a zip of it."
            ) from error
        yield _find_root(Path(folder), path)


def _extract(path: Path, folder: Path) -> None:
    """A link becomes an ordinary file, and zipfile reads no more of a member than its declared size."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) > MOST_FILES:
            raise UsageError(f"{path} has {len(members)} entries; the limit is {MOST_FILES}. {_BY_HAND}")
        if sum(member.file_size for member in members) > MOST_BYTES:
            raise UsageError(f"{path} unpacks to more than {MOST_BYTES // 10**6} MB. {_BY_HAND}")
        for member in members:
            # Read as Windows does, which knows both kinds of slash, and drives.
            name = PureWindowsPath(member.filename)
            if name.anchor or ".." in name.parts:
                raise UsageError(f"{path} would write outside its folder ({member.filename}). Do not use it.")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile inflates the others with no limit on memory.
                raise UsageError(f"{path} is compressed with another method than deflate. {_BY_HAND}")
            if not member.filename.endswith(("/", "\\")):
                target = folder.joinpath(*name.parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)


def _find_root(folder: Path, given: Path) -> Path:
    """People zip the folder, its contents or all of --out."""
    found = next(filter(None, (sorted(folder.glob("*/" * depth + MANIFEST)) for depth in range(4))), [])
    if not found:
        raise UsageError(f"{given} is not a bundle: it has no {MANIFEST}. Give a finding's `bundle` folder.")
    if found[1:]:
        names = ", ".join(str(path.parent.relative_to(folder)) for path in found)
        raise UsageError(f"{given} holds several bundles. Give one of them: {names}.")
    return found[0].parent

"""Opens a bundle's folder or zip."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from specparity.backends import UsageError
from specparity.bundles.manifest import CASES, MANIFEST
from specparity.cases.limits import DEEPEST_NESTING, MOST_BUNDLE_BYTES, MOST_BUNDLE_FILES

_SIZE_LIMIT = f"the limit of {MOST_BUNDLE_BYTES // 10**6} MB"
_BY_HAND = "If you trust it, unpack it yourself and give the folder."


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The folder that has the manifest. That of a zip lasts as long as the context."""
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        raise UsageError(f"There is no bundle {path}. Give a folder that --out has written, or its zip.")
    if path.is_dir() or path.name == MANIFEST:
        yield _find_root(path if path.is_dir() else path.parent, path)
        return
    if not path.is_file():
        raise UsageError(f"{path} is a pipe or a device. Save the zip as a file, and give that.")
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
    too_large = f"{path} unpacks to more than {_SIZE_LIMIT}. {_BY_HAND}"
    # Opening it reads its whole list of entries.
    if path.stat().st_size > MOST_BUNDLE_BYTES:
        raise UsageError(too_large)
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) > MOST_BUNDLE_FILES:
            raise UsageError(
                f"{path} has {len(members):,} entries; the limit is {MOST_BUNDLE_FILES:,}. {_BY_HAND}"
            )
        if sum(member.file_size for member in members) > MOST_BUNDLE_BYTES:
            raise UsageError(too_large)
        for member in members:
            parts = _parts(member.filename, path)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile inflates the others with no limit on memory.
                raise UsageError(f"{path} is compressed with another method than deflate. {_BY_HAND}")
            if not member.filename.endswith(("/", "\\")):
                target = folder.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)


def _parts(member: str, path: Path) -> tuple[str, ...]:
    """Read as on Windows, which knows both slashes, takes a drive in any part, and drops final spaces."""
    name = PureWindowsPath(member)
    if name.anchor or any(PureWindowsPath(part).drive or not part.strip(". ") for part in name.parts):
        raise UsageError(f"{path} would write outside its folder ({member}). Do not use it.")
    if len(name.parts) > DEEPEST_NESTING:
        raise UsageError(f"{path} nests folders beyond the limit of {DEEPEST_NESTING} levels. {_BY_HAND}")
    return name.parts


def _find_root(folder: Path, given: Path) -> Path:
    """People zip the folder, its contents or all of --out."""
    found = next(filter(None, (sorted(folder.glob("*/" * depth + MANIFEST)) for depth in range(4))), [])
    if not found:
        raise UsageError(f"{given} is not a bundle: it has no {MANIFEST}. Give a finding's `bundle` folder.")
    if found[1:]:
        names = ", ".join(str(path.parent.relative_to(folder)) for path in found)
        raise UsageError(f"{given} holds several bundles. Give one of them: {names}.")
    _check_files(found[0].parent, given)
    return found[0].parent


def _check_files(root: Path, given: Path) -> None:
    """A folder comes from a stranger's archive too. A pipe in it would be waited on for ever."""
    for name in (MANIFEST, CASES):
        if not (root / name).is_file():
            raise UsageError(f"{given}: {name} is missing, or is not a plain file. Get the bundle again.")
    if (root / MANIFEST).stat().st_size > MOST_BUNDLE_BYTES:
        raise UsageError(f"{given}: {MANIFEST} is larger than {_SIZE_LIMIT}. Get the bundle again.")

"""Cheap signatures of code, weights and hardware, for the cache's key."""

import contextlib
import hashlib
import importlib.util
import os
import platform
import stat
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

#: A path, a size, the modification time, and the change time, which no copy can put back.
_Signature = tuple[str, int, int, int]
_imports_began_ns = time.time_ns()


def note_imports_begin() -> None:
    """For a process that imports an engine long before it is asked for a fingerprint."""
    global _imports_began_ns
    _imports_began_ns = time.time_ns()


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def of_files(root: Path) -> str:
    """Changes when a file under `root` does, without reading any."""
    return digest(*_signatures(root))


def of_named_files(value: object) -> list[str]:
    """Of the files, and the folders with a config, that the strings in an option's value name."""
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [found for item in items for found in of_named_files(item)]
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        if isinstance(value, str) and value:
            path = Path(value).expanduser()
            # Other folders are for downloads and logs: large, and never the same twice.
            if path.is_file() or (path.is_dir() and any(path.glob("*config.json"))):
                return [of_files(path.resolve())]
    return []


def of_packages(*names: str) -> str:
    """The files of these packages, and each installation beside them: a rebuild may keep its version."""
    places: list[str | None] = []
    for spec in filter(None, map(importlib.util.find_spec, names)):
        places += list(spec.submodule_search_locations or ()) or [spec.origin or ""]
    hooks = ("sitecustomize", "usercustomize")
    places += [getattr(sys.modules.get(name), "__file__", None) for name in hooks]
    roots = [Path(place) for place in places if place]
    for entry in sys.path:
        roots += sorted(
            path / "RECORD" if path.suffix == ".dist-info" else path for path in Path(entry).glob("*.*-info")
        )
    files = [signature for root in roots for signature in _signatures(root)]
    # What runs here may then be the older code, so its results must not pass for those of these files.
    changed_since_import = any(changed > _imports_began_ns for *_, changed in files)
    return digest(sys.version, files, changed_since_import and _imports_began_ns)


def _signatures(root: Path) -> list[_Signature]:
    return sorted(_walk(str(root), set()))


def _walk(path: str, entered: set[tuple[int, int]]) -> Iterator[_Signature]:
    """Links are followed, as a loader follows them. Paths are strings, which is several times faster."""
    with contextlib.suppress(OSError):
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISDIR(status.st_mode):
            yield path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif (status.st_dev, status.st_ino) not in entered:
            inside = entered | {(status.st_dev, status.st_ino)}
            for entry in list(os.scandir(path)):
                if not (entry.name.startswith((".", "__pycache__")) and entry.is_dir()):
                    yield from _walk(entry.path, inside)


def of_hardware() -> str:
    """Kernels, and so rounding, depend on the processor, the thread count and the accelerator."""
    import torch

    processor = [platform.machine(), platform.processor()]
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        processor += [line for line in first.splitlines() if line.startswith(("model name", "flags", "Feat"))]
    # Asking torch for a device's name would initialise CUDA, which engines that fork cannot have.
    driver = Path("/proc/driver/nvidia")
    cards = [_first_line(path) for path in (driver / "version", *sorted(driver.glob("gpus/*/information")))]
    # A build from source changes these, and neither the version nor what is installed.
    kernels = of_files(Path(torch.__file__).with_name("lib")) if getattr(torch, "__file__", None) else ""
    build = torch.__version__, kernels
    return digest(processor, torch.get_num_threads(), build, torch.cuda.device_count(), cards)


def _first_line(information: Path) -> str:
    with contextlib.suppress(OSError):
        return information.read_text().partition("\n")[0]
    return ""

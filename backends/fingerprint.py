"""Cheap signatures of code, weights and hardware, for the cache's key."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import site
import stat
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

#: A path, a size, the modification time, and the change time, which no copy can put back.
Signature = tuple[str, int, int, int]
_CODE = (".py", ".so", ".pyd")
_imports_began_ns = time.time_ns()
#: The files that `newly_loaded` has given, and how many modules there were then.
_reported: set[str] = set()
_modules_seen = 0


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


def of_import_path() -> str:
    """PYTHONPATH and editable installs, whole: an engine's child processes import what we do not see."""
    installed = _installed()
    roots = [Path(entry) for entry in sys.path if entry not in installed]
    for distribution in importlib.metadata.distributions():
        with contextlib.suppress(ValueError, KeyError, OSError):
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            if origin["dir_info"]["editable"]:
                project = Path(url2pathname(urlsplit(origin["url"]).path))
                roots += [project, project / "src", project / "python"]
    files = sorted(signature for root in roots for signature in _importable(root))
    return digest(files, any(changed > _imports_began_ns for *_, changed in files) and _imports_began_ns)


def newly_loaded() -> list[Signature]:
    """The modules and libraries that have been loaded since the last call."""
    global _modules_seen
    if _modules_seen == len(sys.modules):
        return []
    _modules_seen = len(sys.modules)
    # Not getattr, which makes lazy modules import.
    modules = (module for module in list(sys.modules.values()) if isinstance(module, type(sys)))
    paths = {object.__getattribute__(module, "__dict__").get("__file__") for module in modules}
    with contextlib.suppress(OSError):
        mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
        paths |= {path for path in mapped if ".so" in path}
    new = sorted(path for path in paths - _reported if isinstance(path, str) and Path(path).is_absolute())
    _reported.update(new)
    files = [signature for path in new for signature in _walk(path, set())]
    # One that was written meanwhile may not be what was loaded, so it gets a signature that fits no file.
    # Elsewhere, engines compile kernels as they run.
    installed = tuple(_installed())
    late = {file for file in files if file[-1] > _imports_began_ns and file[0].startswith(installed)}
    return [(file[0], -1, 0, 0) if file in late else file for file in files]


def are_unchanged(files: Iterable[Signature]) -> bool:
    """A file that is gone was generated, or else cannot be loaded any more."""
    return all(now == tuple(then) for then in files for now in _walk(then[0], set()))


def _installed() -> set[str]:
    return {*site.getsitepackages(), site.getusersitepackages(), *sysconfig.get_paths().values()}


def _importable(folder: Path) -> Iterator[Signature]:
    """Only packages are entered, since a folder on the path may also hold a data set."""
    with contextlib.suppress(OSError):
        for path in list(folder.iterdir()):
            if path.suffix in _CODE:
                yield from _walk(str(path), set())
            elif path.name.isidentifier() and (path / "__init__.py").is_file():
                yield from (file for file in _walk(str(path), set()) if file[0].endswith(_CODE))


def _signatures(root: Path) -> list[Signature]:
    return sorted(_walk(str(root), set()))


def _walk(path: str, entered: set[tuple[int, int]]) -> Iterator[Signature]:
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
    processor = [platform.machine(), platform.processor()]
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        processor += [line for line in first.splitlines() if line.startswith(("model name", "flags", "Feat"))]
    # Asking torch for a device's name would initialise CUDA, which engines that fork cannot have.
    driver = Path("/proc/driver/nvidia")
    cards = [_first_line(path) for path in (driver / "version", *sorted(driver.glob("gpus/*/information")))]
    if importlib.util.find_spec("torch") is None:
        return digest(processor, cards, platform.node(), platform.release())
    import torch

    # A build from source changes these, and neither the version nor what is installed.
    kernels = of_files(Path(torch.__file__).with_name("lib")) if getattr(torch, "__file__", None) else ""
    build = torch.__version__, kernels
    return digest(processor, torch.get_num_threads(), build, torch.cuda.device_count(), cards)


def _first_line(information: Path) -> str:
    with contextlib.suppress(OSError):
        return information.read_text().partition("\n")[0]
    return ""

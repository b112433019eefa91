"""Cheap signatures of code, weights and hardware, for the cache's key."""

import contextlib
import hashlib
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def of_files(root: Path) -> str:
    """Changes when a file under `root` does, without reading any.

    The change time is included because, unlike the modification time, a copy cannot put it back.
    """
    return digest(*sorted(_file_signatures(root)))


def _file_signatures(root: Path) -> Iterator[tuple[str, int, int, int]]:
    paths = [root] if root.is_file() else []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != "__pycache__" and not name.startswith(".")]
        paths.extend(Path(folder, name) for name in names)
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.stat()
            yield str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def of_packages(*names: str) -> str:
    """The files of these packages, and the names and versions of all that is installed beside them."""
    specs = [importlib.util.find_spec(name) for name in names]
    folders = [Path(folder) for spec in specs if spec for folder in spec.submodule_search_locations or ()]
    installed = sorted(path.name for entry in sys.path for path in Path(entry).glob("*.dist-info"))
    hooks = [getattr(sys.modules.get(name), "__file__", None) for name in ("sitecustomize", "usercustomize")]
    folders += [Path(hook) for hook in hooks if hook]
    return digest(sys.version, installed, [of_files(folder) for folder in folders])


def of_hardware() -> str:
    """Kernels, and so rounding, depend on the processor, the thread count and the accelerator."""
    import torch

    processor = [platform.machine(), platform.processor()]
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        processor += [line for line in first.splitlines() if line.startswith(("model name", "flags", "Feat"))]
    # Asking torch for a device's name would initialise CUDA, which engines that fork cannot have.
    cards = [_model_line(path) for path in sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))]
    return digest(processor, torch.get_num_threads(), torch.__version__, torch.cuda.device_count(), cards)


def _model_line(information: Path) -> str:
    with contextlib.suppress(OSError):
        return information.read_text().partition("\n")[0]
    return ""

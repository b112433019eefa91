"""Which engines an interpreter has, found without importing any."""

import importlib.metadata
import importlib.util
import platform
import subprocess
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import UsageError
from .llama_cpp.program import NAME as LLAMA_SERVER
from .llama_cpp.program import Program
from .registry import BUILT_IN, ENTRY_POINT_GROUP, find_backend
from .values import Setup
from .worker.client import CREATE_SECONDS, Worker

# Their adapters require nothing, since they can also be clients.
_IN_PROCESS = {"sglang": ("sglang",), "exllama": ("exllamav2",)}
_LIBRARIES = ("torch", "transformers", "triton", "flashinfer-python", "flash-attn", "mlx")
_LIST_GPUS = ("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")


@dataclass(frozen=True, kw_only=True)
class BackendStatus:
    name: str
    #: The module or program that the adapter drives. None if it only talks to servers.
    engine: str | None = None
    installed: bool = False
    version: str | None = None
    methods: tuple[str, ...] = ()
    proven: bool = False
    #: Why the adapter itself does not load.
    error: str | None = None


def list_backends(setup: Setup) -> list[BackendStatus]:
    """Under the setup's interpreter and environment."""
    added = sorted(entry.name for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP))
    with closing(Worker(setup.python, setup.env)) as worker:
        worker.create(f"{__name__}:{_Modules.__name__}", Path(__file__).parent, ())
        return [_entry(name, setup, worker) for name in dict.fromkeys([*BUILT_IN, *added])]


def describe_machine(setup: Setup) -> dict[str, object]:
    """What an engine's author asks for first. Nothing in it names the machine or its user."""
    gpus: list[str] = []
    with suppress(OSError, subprocess.SubprocessError):
        gpus = subprocess.check_output(_LIST_GPUS, text=True, timeout=CREATE_SECONDS).splitlines()
    with closing(Worker(setup.python, setup.env)) as worker:
        worker.create(f"{__name__}:{_Modules.__name__}", Path(__file__).parent, ())
        return {
            "platform": platform.platform(),
            "gpus": gpus,
            **worker.call("versions", timeout=CREATE_SECONDS),
        }


def _entry(name: str, setup: Setup, worker: Worker) -> BackendStatus:
    try:
        backend = find_backend(name)
    except UsageError as error:
        return BackendStatus(name=name, error=str(error))
    modules = backend.requires or _IN_PROCESS.get(name, ())
    engine, installed, version = next(iter(modules), None), True, None
    if modules:
        installed, version = worker.call("look_up", modules, timeout=CREATE_SECONDS)
    elif name == "llama-cpp":
        engine, installed = LLAMA_SERVER, False
        with suppress(UsageError):
            version, installed = Program(setup).version, True
    return BackendStatus(
        name=name,
        engine=engine,
        installed=installed,
        version=version,
        methods=tuple(backend.methods),
        proven=backend.proven,
    )


class _Modules:
    """Lives in the worker."""

    def versions(self) -> dict[str, str]:
        found = {"python": platform.python_version()}
        for name in _LIBRARIES:
            with suppress(importlib.metadata.PackageNotFoundError):
                found[name] = importlib.metadata.version(name)
        return found

    def look_up(self, names: Sequence[str]) -> tuple[bool, str | None]:
        """Whether all are there, and the version of the first."""
        if not all(map(importlib.util.find_spec, names)):
            return False, None
        with suppress(importlib.metadata.PackageNotFoundError):
            return True, importlib.metadata.version(names[0])
        owners = importlib.metadata.packages_distributions().get(names[0])
        return True, importlib.metadata.version(owners[0]) if owners else None

"""The variables, folder and interpreter that a script gives its server."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from specparity.launch.shell import Launch
from specparity.launch.state import VIRTUAL_ENV
from specparity.launch.unknowns import blank_unset, has_hole, is_only_unset, is_unknown, known, printable

_NEVER_PASSED = ("PWD", "OLDPWD", "VLLM_API_KEY", "LLAMA_API_KEY")
# Variables that an engine or a library under it reads, so that leaving one out could change the result.
_ENGINE_VARIABLE = re.compile(
    r"(VLLM|SGLANG|SGL|GGML|CUDA|CUBLAS|NCCL|NVIDIA|TORCH|PYTORCH|TRITON|FLASHINFER|HF|TRANSFORMERS|OMP|MKL|KMP|LD|HIP|ROCR"
    r"|ROCM|HSA|ASCEND|HCCL|GLOO|RAY|XLA|TPU)\w*(?<!TOKEN)|PATH|PYTHON(PATH|HOME)"
)
# A shorter key, such as "1", turns up inside other values by chance.
_SHORTEST_TELLING_KEY = 6


def exported_variables(
    launch: Launch, environ: Mapping[str, str], api_keys: Sequence[str], notes: list[str]
) -> dict[str, str]:
    """Those that the script sets, not those that it merely inherits."""
    environment = launch.state.environment()
    keys = [key for key in (*api_keys, *map(environment.get, ("VLLM_API_KEY", "LLAMA_API_KEY"))) if key]
    variables = {}
    for name, value in environment.items():
        if name in _NEVER_PASSED or is_only_unset(value):
            continue
        if environ.get(name) == value and name not in launch.state.assigned:
            continue
        if _holds_key(name, value, keys):
            notes.append(f"{name} was left out, because it holds the API key.")
            continue
        value = launch.on_host(value)
        if name.endswith(("PATH", "PRELOAD")):
            value = ":".join(entry for entry in value.split(":") if not is_only_unset(entry))
        if has_hole(value) and not _ENGINE_VARIABLE.fullmatch(name):
            notes.append(f"{name} was left out, because only running the script would give its value.")
        else:
            variables[name] = known(value)
    return variables


def unset_variables(launch: Launch, environ: Mapping[str, str]) -> tuple[str, ...]:
    """A container inherits nothing, but the engine that runs in its place needs this machine's paths."""
    removed = environ.keys() - launch.state.environment().keys() - set(_NEVER_PASSED)
    return () if launch.container else tuple(sorted(removed))


def working_folder(launch: Launch, notes: list[str]) -> str:
    folder = known(launch.state.text("PWD"))
    if os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return folder
    notes.append(f"The script changes to {folder}, which is not here, so the current folder is used.")
    return str(Path.cwd())


def interpreter(launch: Launch, notes: list[str]) -> str | None:
    program = known(launch.server.program)
    if launch.container:
        return None
    state, name = launch.state, Path(program).name
    pythons = ["python", "python3"] if name in ("vllm", "sglang") else [name]
    if "/" in program:
        folder = Path(state.path(program)).parent
    elif state.text(VIRTUAL_ENV):
        folder = Path(printable(state.text(VIRTUAL_ENV)), "bin")
    else:
        added = added_folder(launch, name)
        return _find(added, pythons) if added else None
    if not (python := _find(folder, pythons)):
        notes.append(f"The script's Python is not in {folder}, so give the engine's with --python.")
    return python


def added_folder(launch: Launch, program: str) -> Path | None:
    """Where the program is found, if that is a folder that the script has added to PATH."""
    for entry in blank_unset(launch.state.text("PATH")).split(os.pathsep):
        if not is_unknown(entry) and _find(folder := Path(launch.state.path(entry)), [program]):
            return None if entry in os.environ.get("PATH", "").split(os.pathsep) else folder
    return None


def _find(folder: Path, names: Sequence[str]) -> str | None:
    # Links stay unresolved: a virtual environment's python is one.
    paths = (str(folder / name) for name in names)
    return next(filter(os.path.isfile, paths), None)


def _holds_key(name: str, value: str, keys: Sequence[str]) -> bool:
    return any(
        key in value
        if len(key) >= _SHORTEST_TELLING_KEY
        else key == value and not _ENGINE_VARIABLE.match(name)
        for key in keys
    )

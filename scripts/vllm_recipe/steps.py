"""The install, from top to bottom."""

from __future__ import annotations

import contextlib
import shutil
import sys
from pathlib import Path

from .environment import Environment, InstallError, say
from .kernels import build_kernels
from .patches import interpret_triton, repair_expand, repair_slot_mapping
from .releases import Release
from .suffix import try_suffix_decoding

# Named in every call that resolves dependencies, so that none replaces the torch that we compile against.
_TORCH = "torch==2.13.0"
_PINS = (_TORCH, "numba==0.65.0")
# pip runs an sdist's setup.py even to download it.
_SETUP_NEEDS = ("numpy", "packaging", "setuptools==78.1.1", "setuptools-rust", "setuptools-scm", "wheel")
_LOAD_CHECK = """
import torch, vllm._custom_ops, vllm.platforms, vllm.v1.worker.cpu_worker
if not vllm.platforms.current_platform.is_cpu():
    raise SystemExit("vLLM chose a platform other than the CPU.")
torch.ops._C.cpu_attention_with_kv_cache
"""


def install(environment: Environment, release: Release) -> None:
    say("[1/7] torch")
    environment.run(sys.executable, "-m", "venv", environment.folder)
    environment.install(_TORCH, *_SETUP_NEEDS)

    say("[2/7] vLLM's wheel, and its repairs")
    # The wheel's own requirements are those of a CUDA build.
    environment.install("--no-deps", f"vllm=={release.version}")
    if release.has_v1_runner:
        stand_ins = environment.packages / "vllm" / "utils" / "cpu_triton_utils.py"
        repair_slot_mapping(stand_ins)
        repair_expand(stand_ins)

    say("[3/7] vLLM's sources and requirements")
    sdist = _unpack_sdist(environment, release.version)
    environment.install("-r", sdist / "requirements" / "common.txt", *_PINS, *release.pins)
    if not release.has_v1_runner:
        interpret_triton(environment.packages)

    say("[4/7] CPU kernels")
    build_kernels(environment, sdist, release.more_units)

    say("[5/7] suffix decoding")
    # The V2 runner has its own.
    if release.has_v1_runner:
        try_suffix_decoding(environment)
    shutil.rmtree(environment.scratch)

    say("[6/7] bytecode")
    _byte_compile(environment)

    say("[7/7] checking that the kernels load")
    environment.run(environment.python, "-I", "-c", _LOAD_CHECK, VLLM_TARGET_DEVICE="cpu")


def _unpack_sdist(environment: Environment, version: str) -> Path:
    scratch = environment.scratch
    # Left to itself, setup.py adds the device to the version, and pip then rejects the file.
    environment.pip(
        *("download", "--no-deps", "--no-binary=vllm", "--no-build-isolation", "--dest", scratch),
        f"vllm=={version}",
        VLLM_TARGET_DEVICE="empty",
        VLLM_VERSION_OVERRIDE=version,
    )
    environment.run("tar", "-xf", scratch / f"vllm-{version}.tar.gz", "-C", scratch)
    return scratch / f"vllm-{version}"


def _byte_compile(environment: Environment) -> None:
    """Where Python may not write bytecode, every start would compile thousands of files again."""
    # Some packages ship files for other releases of Python, which do not compile and are never imported.
    with contextlib.suppress(InstallError):
        compile_all = ("-W", "ignore", "-m", "compileall", "-qq", f"-j{environment.jobs}")
        environment.run(environment.python, *compile_all, environment.packages)

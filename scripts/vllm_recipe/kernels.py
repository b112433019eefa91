"""Compiles vLLM's CPU kernels. Its own CMake build wants a newer GCC than Debian 12's, and clones oneDNN."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .environment import Environment, say
from .machine import compiler, python_headers
from .patches import drop_onednn

# The AVX2 build's sources, less oneDNN's. The slowest come first, so that parallel jobs end together.
_UNITS = (
    "cpu_attn",
    "sgl-kernels/fla",
    "cpu_fused_moe",
    "torch_bindings",
    "activation",
    "cpu_isa",
    "dynamic_4bit_int_moe_cpu",
    "layernorm",
    "mamba_cpu",
    "mla_decode",
    "pos_encoding",
    "sampling_kernels",
    "spec_decode_utils",
    "utils",
)
_CODE_FLAGS = ("-std=gnu++20", "-O2", "-mavx2", "-mf16c", "-fopenmp", "-fPIC", "-w")
_MACROS = (
    "NDEBUG",
    "Py_LIMITED_API=3",
    "TORCH_EXTENSION_NAME=_C",
    "VLLM_CPU_EXTENSION",
    "VLLM_NUMA_DISABLED",
)
_LIBRARY = "_C.abi3.so"
# vLLM imports one of these or the library's own name, by processor. AVX2 code runs on all of them.
_ALIASES = ("_C_AVX2.abi3.so", "_C_AVX512.abi3.so")


def build_kernels(environment: Environment, sdist: Path) -> None:
    sources = sdist / "csrc" / "cpu"
    drop_onednn(sources / "torch_bindings.cpp")
    environment.run(environment.python, sources / "generate_cpu_attn_dispatch.py")
    pool = ThreadPoolExecutor(environment.jobs)
    try:
        objects = list(pool.map(lambda unit: _compile(environment, sources, unit), _UNITS))
    finally:
        pool.shutdown(cancel_futures=True)
    _link(environment, objects)


def _compile(environment: Environment, sources: Path, unit: str) -> Path:
    say(f"  {unit}.cpp ({_UNITS.index(unit) + 1} of {len(_UNITS)})")
    torch = environment.packages / "torch" / "include"
    includes = (sources.parent, torch, torch / "torch/csrc/api/include", python_headers())
    flags = [*_CODE_FLAGS, *(f"-D{macro}" for macro in _MACROS), *(f"-I{folder}" for folder in includes)]
    compiled = sources / f"{unit}.o"
    environment.run(*compiler(), *flags, "-c", sources / f"{unit}.cpp", "-o", compiled)
    return compiled


def _link(environment: Environment, objects: list[Path]) -> None:
    package = environment.packages / "vllm"
    torch = [f"-L{environment.packages}/torch/lib", "-Wl,-rpath,$ORIGIN/../torch/lib"]
    libraries = ["-lc10", "-ltorch", "-ltorch_cpu"]
    environment.run(
        *compiler(), "-shared", "-fopenmp", *objects, *torch, *libraries, "-o", package / _LIBRARY
    )
    for alias in _ALIASES:
        (package / alias).symlink_to(_LIBRARY)

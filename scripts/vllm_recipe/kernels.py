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


def build_kernels(environment: Environment, sdist: Path, more_units: tuple[str, ...]) -> None:
    sources = sdist / "csrc" / "cpu"
    drop_onednn(sources / "torch_bindings.cpp")
    environment.run(environment.python, sources / "generate_cpu_attn_dispatch.py")
    units, header = (*_UNITS, *more_units), _precompile_torch(environment, sources)

    def compile_unit(unit: str) -> Path:
        say(f"  {unit}.cpp ({units.index(unit) + 1} of {len(units)})")
        compiled, flags = sources / f"{unit}.o", _flags(environment, sources)
        environment.run(
            *compiler(), *flags, "-include", header, "-c", sources / f"{unit}.cpp", "-o", compiled
        )
        return compiled

    pool = ThreadPoolExecutor(environment.jobs)
    try:
        objects = list(pool.map(compile_unit, units))
    finally:
        pool.shutdown(cancel_futures=True)
    _link(environment, objects)


def _flags(environment: Environment, sources: Path) -> list[str]:
    torch = environment.packages / "torch" / "include"
    includes = (sources.parent, torch, torch / "torch/csrc/api/include", python_headers())
    return [*_CODE_FLAGS, *(f"-D{macro}" for macro in _MACROS), *(f"-I{folder}" for folder in includes)]


def _precompile_torch(environment: Environment, sources: Path) -> Path:
    """Most units take longer to read torch's headers than to compile."""
    header = environment.scratch / "torch_headers.h"
    header.write_text("#include <torch/all.h>\n")
    flags = _flags(environment, sources)
    environment.run(*compiler(), *flags, "-x", "c++-header", header, "-o", f"{header}.gch")
    return header


def _link(environment: Environment, objects: list[Path]) -> None:
    package = environment.packages / "vllm"
    torch = [f"-L{environment.packages}/torch/lib", "-Wl,-rpath,$ORIGIN/../torch/lib"]
    libraries = ["-lc10", "-ltorch", "-ltorch_cpu"]
    environment.run(
        *compiler(), "-shared", "-fopenmp", *objects, *torch, *libraries, "-o", package / _LIBRARY
    )
    for alias in _ALIASES:
        (package / alias).symlink_to(_LIBRARY)

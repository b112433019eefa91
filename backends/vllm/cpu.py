"""What a CPU build of vLLM needs in order to start. All are defaults: the user's own settings win."""

import contextlib
import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path

from .ascend import ASCEND_VARIABLES, has_ascend

CPU_VARIABLES = {
    # The makers' wheel with CPU kernels compiled in does not find its platform by itself.
    "VLLM_TARGET_DEVICE": "cpu",
    # GiB. Left to itself it takes nearly all memory, and a second engine cannot start.
    "VLLM_CPU_KVCACHE_SPACE": "2",
    # Binding needs libnuma, and would put both sides on the same cores.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_WAIT_POLICY": "PASSIVE",
    "NUMBA_NUM_THREADS": "1",
    # Compiling takes minutes and a C++ toolchain.
    "TORCHDYNAMO_DISABLE": "1",
    # Each further process would import vLLM again.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
}
# So that the cache above holds a whole context of a small model and its drafter.
LONGEST_CONTEXT = 8192


def is_cpu_build(package: Path, environ: Mapping[str, str]) -> bool:
    """By vLLM's own files, since plug-in platforms such as Ascend also run on a CPU build of torch."""
    if "VLLM_TARGET_DEVICE" in environ:
        return environ["VLLM_TARGET_DEVICE"] == "cpu"
    built = any(package.glob("_C_AVX*")) or any(package.parent.glob("vllm*cpu*.dist-info"))
    return built and not has_ascend(package)


def default_variables(package: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables to add for the vLLM whose folder is `package`."""
    wanted = {"VLLM_NO_USAGE_STATS": "1"}
    if is_cpu_build(package, environ):
        wanted |= CPU_VARIABLES
    elif has_ascend(package):
        wanted |= ASCEND_VARIABLES
    if not Path("/sys/class/net/lo").exists():
        wanted.pop("GLOO_SOCKET_IFNAME", None)
    return {name: value for name, value in wanted.items() if name not in environ}


def flaws() -> dict[str, bool]:
    """Known bugs that this build is seen to have. Else any fault of the sampler could pass for one."""
    import torch

    with contextlib.suppress(Exception):
        expand = importlib.import_module("vllm.utils.cpu_triton_utils")._expand_kernel_impl
        temperatures = torch.zeros(1)
        expand(temperatures, torch.tensor([0.5]), torch.tensor([1]), 0, 1)
        if temperatures.item() != 0.5:
            return {"loses_draft_sampling_settings": True}
    return {}


def own_package() -> Path:
    """The folder of this interpreter's vLLM, which is not imported for it."""
    module = importlib.util.find_spec("vllm")
    return Path(module.origin or "" if module else "").parent


def prepare_variables() -> bool:
    """To be called before the import, which reads them. Returns whether this is a CPU build."""
    os.environ.update(default_variables(own_package(), os.environ))
    return is_cpu_build(own_package(), os.environ)

"""Where vLLM on Huawei's NPUs, through the vllm-ascend plug-in, needs more than on a GPU."""

import importlib.util
from pathlib import Path

# Reading a config can open the NPU, which a forked engine then cannot. vLLM guards only CUDA against that.
ASCEND_VARIABLES = {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
VARIABLE_PREFIXES = ("ASCEND_", "HCCL_", "PYTORCH_NPU_", "SOC_VERSION", "TASK_QUEUE_ENABLE", "DYNAMIC_EPLB")
#: Its model runner builds its sampler without `logprobs_mode`, so that its logprobs ignore penalties.
DEVICE = "npu"
#: In `additional_config`. They trade exactness for speed.
LOSSY_SWITCHES = ("enable_block_verify", "enable_entropy_verify")


def has_ascend(package: Path) -> bool:
    """Beside the vLLM whose folder is `package`, or anywhere on the path if that vLLM is our own."""
    own = importlib.util.find_spec("vllm")
    is_own = own is not None and Path(own.origin or "").parent == package
    return any(package.parent.glob("vllm_ascend*")) or (
        is_own and bool(importlib.util.find_spec("vllm_ascend"))
    )

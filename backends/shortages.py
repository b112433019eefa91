"""Tells a start that the machine failed from one that the engine failed.

An engine's processes share only text, so the evidence is its traceback: the function that raised, the
type of the error, and last its wording.
"""

import re
from typing import Literal

from .full_disk import tells_of_full_disk
from .values import Failure

Shortage = Literal["memory", "download", "machine"]

_FRAME = re.compile(r'File "([^"]+)", line \d+, in (\S+)')
_ERROR_TYPE = re.compile(r"^([\w.]+(?:Error|Exception|Timeout))(?::|$)", re.MULTILINE)
# These only hold a size against what is free. A fault in what they call is raised in another frame.
_SIZING = {
    *("request_memory", "determine_available_memory", "_auto_fit_max_model_len"),  # vLLM
    *("check_enough_kv_cache_memory", "_check_enough_kv_cache_memory"),
    *("_profile_available_bytes", "_handle_max_mamba_cache", "_check_tp_memory_balance"),  # SGLang
    "observe_creation_stage",  # TensorRT-LLM
}
_RAISED_ON_PURPOSE = ("ValueError", "RuntimeError", "AssertionError")
_MEMORY_WORDS = re.compile(
    r"out of memory|OutOfMemory|MemoryError|bad_alloc|ALLOC_FAILED|allocate memory"
    r"|(not enough|insufficient|no( available)?) (free )?(GPU |device )?(memory|VRAM)"
    r"|less than (desired|requested)|larger than the available KV cache|exceeds available \w+ cache"
    r"|memory profiling|insufficient space in device"
    # A GPU in exclusive mode, which the other side holds.
    r"|busy or unavailable",
    re.IGNORECASE,
)
_DOWNLOADERS = ("huggingface_hub", "hf_xet", "modelscope", "httpx", "httpcore", "requests", "urllib3")
_HUB_ERROR = re.compile(r"HfHub|EntryNotFound|RepositoryNotFound|RevisionNotFound|GatedRepo|OfflineMode")
_MACHINE_WORDS = re.compile(
    r"address already in use|EADDRINUSE|too many open files|No module named '\w+'"
    r"|No such file or directory: '(\S*/)?(ninja|nvcc|gcc|g\+\+|c\+\+)'|Failed to find C compiler",
    re.IGNORECASE,
)


def is_out_of_memory(failure: Failure) -> bool:
    frames, types = _FRAME.findall(failure.log), _ERROR_TYPE.findall(failure.log)
    while_sizing = bool(frames and types) and frames[-1][1] in _SIZING and types[-1] in _RAISED_ON_PURPOSE
    by_type = any(name.endswith("MemoryError") for name in types)
    return while_sizing or by_type or bool(_MEMORY_WORDS.search(failure.message))


def shortage_at_start(failure: Failure) -> Shortage | None:
    """None if the engine itself may be at fault."""
    if is_out_of_memory(failure):
        return "memory"
    if failure.kind == "refused":
        return None
    raised_in = [path.replace("\\", "/").split("/") for path, _ in _FRAME.findall(failure.log)[-1:]]
    types = _ERROR_TYPE.findall(f"{failure.log}\n{failure.message}")
    if any(folder in _DOWNLOADERS for path in raised_in for folder in path[-3:]) or any(
        name.partition(".")[0] in _DOWNLOADERS or _HUB_ERROR.search(name) for name in types
    ):
        return "download"
    return (
        "machine" if _MACHINE_WORDS.search(failure.message) or tells_of_full_disk(failure.message) else None
    )

"""Our changes to vLLM's files. Each fails loudly if the file is not as expected."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from .environment import InstallError

_EXPAND_REPAIR = """

# specparity: the function above loses its result unless `output` is int64.
import os

if os.environ.get("SPECPARITY_VLLM_STOCK_EXPAND") != "1":

    def _expand_kernel_impl(output, per_request, ends, old, new, MAX_NUM_TOKENS=None):
        owners = torch.bucketize(torch.arange(len(output)), ends, right=True)
        output[:] = torch.where(per_request == old, new, per_request)[owners]
"""


def replace_once(path: Path, pattern: str, replacement: str) -> None:
    text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    if count != 1:
        raise InstallError(
            f"{path} is not as this recipe expects: {pattern!r} matches {count} times, not once."
        )
    path.write_text(text, encoding="utf-8")


def drop_onednn(bindings: Path) -> None:
    """oneDNN is not in the sdist. Without its operators, linear layers fall back to torch's matmul."""
    replace_once(bindings, r"^#if (?:.*\\\n)*.*\n(?=.*release oneDNN handlers)", "#if 0\n")


def repair_slot_mapping(stand_ins: Path) -> None:
    """The stand-in takes two arguments that the kernel does not have, and it is called by position."""
    replace_once(stand_ins, r"^ +block_size: int,\n(?= +slot_mapping:)", "")
    replace_once(stand_ins, r"^ +BLOCKS_PER_KV_BLOCK: .*\n", "")
    replace_once(stand_ins, r"^( +)if BLOCKS_PER_KV_BLOCK .*\n.*\n", r"\1block_size = KV_CACHE_BLOCK_SIZE\n")


def repair_expand(stand_ins: Path) -> None:
    """Without this, speculation reads temperature, top-k and top-p from uninitialised memory."""
    replace_once(stand_ins, r"^def _expand_kernel_impl\((?s:.*?)(?=\n\ndef )", r"\g<0>" + _EXPAND_REPAIR)


def interpret_triton(packages: Path) -> None:
    """Triton's compiler for CPUs is not on PyPI. Its interpreter runs the same kernels, with numpy."""
    (packages / "triton_interpreter.pth").write_text('import os; os.environ["TRITON_INTERPRET"] = "1"\n')
    importing = packages / "vllm" / "triton_utils" / "importing.py"
    replace_once(importing, r"not is_distributed_env and len\(active_drivers\) != 1", "False")
    interpreter = packages / "triton" / "runtime" / "interpreter.py"
    # Outside debug mode, these checks are computed and then dropped.
    replace_once(interpreter, r"sanitize_overflow: bool = True", "sanitize_overflow: bool = False")
    shutil.copy(Path(__file__).with_name("triton_additions.py"), packages)
    replace_once(
        interpreter, r"\Z", '\n__import__("triton_additions").install(__import__("sys").modules[__name__])\n'
    )

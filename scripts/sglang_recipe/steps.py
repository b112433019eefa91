"""The install, from top to bottom."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from vllm_recipe.environment import Environment, say
from vllm_recipe.patches import replace_once

from . import SGLANG_VERSION

_HERE = Path(__file__).parent
# Their own requirements are those of a CUDA build.
_WITHOUT_REQUIREMENTS = (
    f"sglang=={SGLANG_VERSION}",
    "compressed-tensors==0.18.0",
    "torchvision==0.28.0",
    "xgrammar==0.2.9",
)
_LOAD_CHECK = "import sglang.srt.entrypoints.http_server, sglang.srt.speculative.eagle_worker_v2"


def install(environment: Environment) -> None:
    say("[1/4] torch")
    environment.run(sys.executable, "-m", "venv", environment.folder)
    environment.install("torch==2.13.0")

    say("[2/4] SGLang's wheel and requirements")
    environment.install("-r", _HERE / "requirements.txt")
    environment.install("--no-deps", *_WITHOUT_REQUIREMENTS)

    say("[3/4] stand-ins for its CPU kernels")
    _adapt_to_cpu(environment.packages)

    say("[4/4] checking that it loads")
    environment.run(environment.python, "-I", "-W", "ignore", "-c", _LOAD_CHECK)


def _adapt_to_cpu(packages: Path) -> None:
    for name in ("sgl_kernel.py", "sgl_kernel_trees.py", "sglang_on_cpu.py"):
        shutil.copy(_HERE / "added" / name, packages)
    (packages / "sglang_on_cpu.pth").write_text("import sglang_on_cpu\n")
    # torchvision's operators do not load beside the CPU build of torch, and text needs none of them.
    (packages / "torchvision" / "_meta_registrations.py").write_text("")
    # Only the intel_amx backend can draft and verify on a CPU. The stand-ins need no AMX.
    overrides = packages / "sglang" / "srt" / "arg_groups" / "overrides.py"
    replace_once(overrides, r"^( +and )not get_platform\(\)\.has_amx$", r"\1False")
    # Each spawned child would import SGLang again, which is most of a start. SPECPARITY_NO_FORK undoes this.
    method = '"fork" if os.environ.get("SPECPARITY_NO_FORK", "0") in ("", "0") else "spawn"'
    engine = packages / "sglang" / "srt" / "entrypoints" / "engine.py"
    replace_once(engine, r'(?<=mp\.set_start_method\()"spawn"', method)

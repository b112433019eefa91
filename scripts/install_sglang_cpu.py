"""Sets up SGLang for an x86-64 CPU in an environment of its own, and prints that environment's python."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from install_command import install_main
from sglang_recipe import RECIPE, SGLANG_VERSION
from sglang_recipe.steps import install
from vllm_recipe.environment import Environment, say
from vllm_recipe.folder import claim, is_complete, mark_complete
from vllm_recipe.machine import check_machine


def ensure_installed(folder: Path) -> Path:
    environment = Environment(folder)
    stamp = f"sglang {SGLANG_VERSION}, recipe {RECIPE}, in {folder}"
    if not is_complete(environment, stamp):
        check_machine(SGLANG_VERSION)
        with claim(environment, stamp) as needs_install:
            if needs_install:
                say(f"Installing SGLang {SGLANG_VERSION} into {folder}. This happens once.")
                install(environment)
                mark_complete(environment, stamp)
    return environment.python


def test_command(python: Path) -> str:
    wrapper = Path(__file__).with_name("loopback_only.sh")
    return shlex.join([str(wrapper), "pytest", "--backend", "sglang", "--python", str(python)])


def main(arguments: list[str]) -> int:
    return install_main(
        arguments,
        __doc__,
        engine="SGLang",
        folder_name=f"sglang-{SGLANG_VERSION}",
        ensure_installed=ensure_installed,
        test_command=test_command,
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

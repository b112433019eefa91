"""Installs arctic-inference, which vLLM's suffix method imports."""

from __future__ import annotations

import os

from .environment import Environment, InstallError, say

# The release that vLLM's own error message asks for.
_REQUIREMENT = "arctic-inference==0.1.1"
_BUILD_TOOLS = ("cmake", "grpcio-tools", "nanobind==2.9.2")


def try_suffix_decoding(environment: Environment) -> None:
    """An isolated build would download another torch, so the build tools go in a folder of their own."""
    tools = environment.scratch / "arctic-tools"
    search_path = [str(tools / "bin"), str(environment.python.parent), os.environ.get("PATH", os.defpath)]
    try:
        environment.install("--target", tools, *_BUILD_TOOLS)
        environment.install(
            "--no-deps",
            "--no-build-isolation",
            _REQUIREMENT,
            PATH=os.pathsep.join(search_path),
            PYTHONPATH=str(tools),
            VIRTUAL_ENV=str(environment.folder),
            CMAKE_BUILD_PARALLEL_LEVEL=str(environment.jobs),
        )
    except InstallError as error:
        say(f"Warning: all but the suffix method will work. It needs {_REQUIREMENT}, and {error}")

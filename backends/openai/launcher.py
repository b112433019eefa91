"""Launches `vllm serve` on loopback, and shuts it down."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..checkout import commit_of
from ..checkpoint import dtype_for_noise
from ..errors import EngineError, UsageError
from ..http.launching import LaunchedServer
from ..standalone import NO_TF32
from ..values import Failure, Setup
from ..vllm import cpu, failures
from ..worker.client import find_python
from .bodies import serve_arguments, speculation_flags
from .standalone import serve_command

SHUTDOWN_SECONDS = 10.0
# Finding a package imports nothing.
PROBE_SECONDS = 60.0
_QUANTISED = re.compile(r"\bquantization=(?!None)|\bkv_cache_dtype=(?!auto|float)")
_FIND_VLLM = "import importlib.util as u; s = u.find_spec('vllm'); print(s and s.origin or '')"


class LaunchedVllm(LaunchedServer):
    def __init__(self, setup: Setup, speculation: Mapping[str, Any] | None) -> None:
        """Returns once the server is up. Raises EngineError if it exits or takes too long."""
        #: As the server logs it, which is the only place where it tells.
        self.dtype: str | None = None
        python, env = find_python(setup.python), setup.environment(os.environ)
        package = _find_vllm(python, env)
        self.commit = commit_of(package)
        arguments = serve_arguments(setup) + speculation_flags(speculation)
        self.on_cpu = cpu.is_cpu_build(package, env)
        command = serve_command(python, arguments, self.on_cpu)
        env = (NO_TF32 if setup.dtype == "float32" else {}) | env | cpu.default_variables(package, env)
        super().__init__(command, env, "VLLM_API_KEY", setup.serve_folder)
        if not self.comes_up(setup.start_timeout):
            exited = self.has_exited()
            self._group.end()
            died = Failure(kind="crash", message=f"the server {self._group.describe_exit()}")
            stuck = Failure(kind="hang", message=f"not up after {setup.start_timeout:g} s")
            raise EngineError(self.explain(died if exited else stuck, at_start=True))

    def is_healthy(self) -> bool:
        # Looked for at each poll, since only the end of the log is kept.
        if not self.dtype and (logged := re.search(r"\bdtype=torch\.(\w+).*", self.log())):
            self.dtype = dtype_for_noise(logged[1], quantised=bool(_QUANTISED.search(logged[0])))
        return super().is_healthy()

    def explain(self, failure: Failure, *, at_start: bool = False) -> Failure:
        return failures.explain(failure, self.log(), at_start=at_start)

    def stop(self) -> None:
        """Politely first, so that it releases its devices and shared memory."""
        self._group.process.terminate()
        self._group.end(grace=SHUTDOWN_SECONDS)


def _find_vllm(python: str, env: Mapping[str, str]) -> Path:
    probe = [python, "-c", f"import sys; sys.path.pop(0); {_FIND_VLLM}"]
    try:
        done = subprocess.run(probe, env=env, capture_output=True, text=True, timeout=PROBE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"{python} does not run: {error}. Check --python and --env.") from error
    found = done.stdout.strip()
    if not found.endswith("__init__.py"):
        raise UsageError(f"--launch cannot run: {python} has no vllm. Point --python at vLLM's environment.")
    return Path(found.splitlines()[-1]).parent

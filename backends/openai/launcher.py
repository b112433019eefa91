"""Launches `vllm serve` on loopback, and shuts it down."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from ..errors import EngineError, UsageError
from ..loopback import HOST, free_port
from ..process import LOG_LINES_KEPT, ProcessGroup
from ..values import Failure, Setup
from ..vllm import cpu, failures
from ..worker.client import find_python
from .flags import as_flags

POLL_SECONDS = 0.5
SHUTDOWN_SECONDS = 10.0
# Finding a package imports nothing.
PROBE_SECONDS = 60.0
_FIND_VLLM = "import importlib.util as u; s = u.find_spec('vllm'); print(s and s.origin or '')"
# Unlike `python -m`, this keeps the script's folder off the import path, as the `vllm` command does.
_RUN_VLLM = "import sys; sys.path.pop(0); from vllm.entrypoints.cli.main import main; main()"


class LaunchedServer:
    def __init__(self, setup: Setup, speculation: Mapping[str, Any] | None) -> None:
        """Returns once the server is up. Raises EngineError if it exits or takes too long."""
        python = find_python(setup.python)
        env = os.environ | dict(setup.env)
        package = _find_vllm(python, env)
        port = free_port()
        self.url = f"http://{HOST}:{port}"
        #: Keeps the machine's other users out, and is not on the command line for them to read.
        self.key = secrets.token_urlsafe()
        arguments = [
            *(setup.serve_arguments or ()),
            *as_flags(setup.options),
            "--host",
            HOST,
            "--port",
            str(port),
        ]
        if setup.dtype is not None:
            arguments += ["--dtype", setup.dtype]
        if speculation is not None:
            arguments += ["--speculative-config", json.dumps(speculation)]
        if cpu.is_cpu_build(package, env) and not any("enforce" in argument for argument in arguments):
            arguments.append("--enforce-eager")
        self._group = ProcessGroup(
            [python, "-c", _RUN_VLLM, "serve", setup.model, *arguments],
            env | cpu.default_variables(package, env) | {"VLLM_API_KEY": self.key},
            piped=False,
            folder=setup.serve_folder,
        )
        #: As the server logs it, which is the only place where it tells.
        self.dtype: str | None = None
        self._await_health(setup.start_timeout)

    def _await_health(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while self._group.process.poll() is None and time.monotonic() < deadline:
            if logged := re.search(r"\bdtype=torch\.(\w+)", self.log()):
                self.dtype = self.dtype or logged[1]
            if self.is_healthy():
                return
            time.sleep(POLL_SECONDS)
        exited = self._group.process.poll() is not None
        self._group.end()
        message = f"the server {self._group.describe_exit()}" if exited else f"not up after {patience:g} s"
        raise EngineError(
            self.explain(Failure(kind="crash" if exited else "hang", message=message), at_start=True)
        )

    def is_healthy(self) -> bool:
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"{self.url}/health", trust_env=False).status_code == 200
        return False

    def log(self) -> str:
        return self._group.log_tail(LOG_LINES_KEPT).replace(self.key, "<hidden>")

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

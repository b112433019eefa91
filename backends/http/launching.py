"""A server of our own, on loopback."""

import contextlib
import secrets
import time
from collections.abc import Mapping, Sequence

import httpx

from ..process import LOG_LINES_KEPT, ProcessGroup
from ..redaction import HIDDEN
from .standalone import HOST, free_port

# A tiny model is up in 0.1 s, and a large one takes minutes.
_FIRST_POLL, _LONGEST_POLL = 0.02, 0.5


class LaunchedServer:
    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], key_variable: str, folder: str | None
    ) -> None:
        port = free_port()
        self.url = f"http://{HOST}:{port}"
        #: Keeps the machine's other users out, and is not on the command line for them to read.
        self.key = secrets.token_urlsafe()
        self._client = httpx.Client(trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))
        command = [*command, "--host", HOST, "--port", str(port)]
        self._group = ProcessGroup(command, {**env, key_variable: self.key}, piped=False, folder=folder)

    def comes_up(self, patience: float) -> bool:
        began = time.monotonic()
        while not self.has_exited() and (waited := time.monotonic() - began) < patience:
            if self.is_healthy():
                return True
            time.sleep(min(_FIRST_POLL + waited / 10, _LONGEST_POLL))
        return False

    def is_healthy(self) -> bool:
        with contextlib.suppress(httpx.HTTPError):
            return self._client.get(f"{self.url}/health").status_code == 200
        return False

    def has_exited(self) -> bool:
        return self._group.process.poll() is not None

    def log(self) -> str:
        return self._group.log_tail(LOG_LINES_KEPT).replace(self.key, HIDDEN)

"""A server's totals of drafted tokens count only if they are of our requests alone."""

import time
from typing import TYPE_CHECKING

from ..values import Counters
from .standalone import IDLE_SECONDS

if TYPE_CHECKING:
    from .server import OpenAIServer

# How long a server may take to count a request that it has answered.
_LAG_SECONDS, _POLL_SECONDS = 2.0, 0.05


class OwnTotals:
    def __init__(self, server: "OpenAIServer") -> None:
        self._server = server
        self._reads = 0
        self._is_shared = False
        self._others_requests: float | None = None

    def read(self) -> Counters | None:
        """It is called before and after each wave. None if other clients' requests have moved them."""
        if self._is_shared or self._server.counters() is None:
            return None
        before, deadline = self._others_requests, time.monotonic() + _LAG_SECONDS
        while (now := self._server.others_requests()) is not None and now < (before or 0):
            if time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        self._others_requests, self._reads = now, self._reads + 1
        # The wait is worth it ever more seldom. After a wave, the first move may be of our own last step.
        if self._reads.bit_count() == 1:
            self._is_shared = self._moves_when_idle() and (self._reads == 1 or self._moves_when_idle())
        others_finished = before is not None and now is not None and now > before
        return None if self._is_shared or others_finished else self._server.counters()

    def _moves_when_idle(self) -> bool:
        totals = self._server.counters()
        time.sleep(IDLE_SECONDS)
        return self._server.counters() != totals

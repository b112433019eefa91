"""The two sides of one setup, put in place of the harness's workers so that a run costs seconds."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from specparity.backends import Setup, Spec, UsageError, engine, wire
from specparity.backends.errors import EngineError
from specparity.backends.registry import find_backend
from specparity.backends.worker.client import Worker

# GNU OpenMP, which Numba would choose, does not survive a fork. Four vLLMs are loaded, each with a cache.
VARIABLES = {"NUMBA_THREADING_LAYER": "workqueue", "VLLM_CPU_KVCACHE_SPACE": "1"}
_LOAD_SECONDS = 3600.0
_HEALTHY_SECONDS = 120.0
# A mutant hangs if it takes this much CPU time, and this many times what the unmutated engine took.
_LEAST_SECONDS, _TIMES_HEALTHY = 2.0, 4
_sides: ContextVar["tuple[Side, Side] | None"] = ContextVar("sides", default=None)


class Reply(NamedTuple):
    kind: str
    content: Any
    lines: Collection[str]
    seconds: float


class Side:
    """Remembers the unmutated engine's replies, and repeats one wherever a mutant cannot change it."""

    def __init__(self, setup: Setup, spec: Spec | None) -> None:
        backend = find_backend(setup.backend)
        self._independent = backend.independent_requests
        self._host = Worker(setup.python, setup.env, backend.preload)
        self._host.create("mutation.host:Host", Path(__file__).parent, (), setup, spec)
        self.info = replace(self._call("load"), room_for_another=True)
        self._healthy: dict[tuple[str, int], Reply] = {}
        self._is_plain = spec is None
        self._forked = False
        #: All that the unmutated engine has run.
        self.lines: set[str] = set()
        self.begin()

    def mutants(self) -> dict[str, Sequence[str]]:
        return self._call("mutants")

    def begin(self, mutant: str | None = None, lines: Collection[str] = ()) -> None:
        """A run. Its nth call of a kind is matched with the nth of earlier runs."""
        self._mutant, self._lines, self._asked, self._hung = mutant, set(lines), Counter(), False
        self._forked &= self._is_plain

    def restart(self) -> None:
        self._forked &= self._is_plain

    def call(self, method: str, *arguments: object) -> Any:
        self._asked[text := wire.dumps([method, arguments])] += 1
        reply = self._healthy.get(key := (text, self._asked[text]))
        if not (reply and (self._is_plain or (self._independent and self._lines.isdisjoint(reply.lines)))):
            reply = self._ask(method, arguments, self._limit(reply))
            if not self._mutant:
                self._healthy[key] = reply
                self.lines.update(reply.lines)
        if reply.kind == "value":
            return reply.content
        raise UsageError(reply.content) if reply.kind == "usage" else EngineError(reply.content)

    def close(self) -> None:
        self._host.close()

    def _ask(self, method: str, arguments: Sequence[object], seconds: float) -> Reply:
        if not self._forked:
            self._call("fork", self._mutant)
        reply = Reply(*self._call("ask", method, arguments, seconds))
        self._forked = reply.kind != "failure" or reply.content.kind == "refused"
        self._hung |= reply.kind == "failure" and reply.content.kind == "hang"
        return reply

    def _limit(self, healthy: Reply | None) -> float:
        if not self._mutant:
            return _HEALTHY_SECONDS
        known = [healthy] if healthy else self._healthy.values()
        return _LEAST_SECONDS + (0 if self._hung else _TIMES_HEALTHY * max(reply.seconds for reply in known))

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return self._host.call(method, *arguments, timeout=_LOAD_SECONDS)
        except EngineError as error:
            raise RuntimeError(f"The host of the engine failed: {error}\n{self._host.log_tail()}") from error


@contextmanager
def in_place_of_workers(plain: Side, speculative: Side) -> Iterator[None]:
    """For the engines that this thread opens."""
    engine.Worker = lambda *launch: _SideAsWorker(*sides) if (sides := _sides.get()) else Worker(*launch)
    token = _sides.set((plain, speculative))
    try:
        yield
    finally:
        _sides.reset(token)


class _SideAsWorker:
    """What `Engine` needs of a `Worker`."""

    busy = False

    def __init__(self, plain: Side, speculative: Side) -> None:
        self._side, self._speculative = plain, speculative

    def call(self, method: str, *arguments: object, timeout: float) -> Any:
        if method != "start":
            return None if method == "stop" else self._side.call(method, *arguments)
        if arguments[0] is not None:
            self._side = self._speculative
        self._side.restart()
        return self._side.info

    def create(self, *arguments: object) -> None:
        return

    def log_tail(self, lines: int = 0) -> str:
        return ""

    def close(self) -> None:
        return

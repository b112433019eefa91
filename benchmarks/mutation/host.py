"""Holds a loaded engine. Each run gets a fork of it, so that no mutant leaves a trace."""

import gc
import multiprocessing
import signal
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from specparity.backends import Failure, Request, Setup, Spec, UsageError
from specparity.backends.registry import find_backend
from specparity.backends.worker.serve import as_failure

from . import operators, targets
from .workloads import WORKLOADS

# For a fork that waits, and so uses no CPU time.
_WALL_SECONDS_PER_CPU_SECOND = 30


class Host:
    def __init__(self, setup: Setup, spec: Spec | None) -> None:
        self._backend, self._spec, self._name = find_backend(setup.backend)(setup), spec, setup.backend
        self._fork: Any = None

    def load(self) -> Any:
        self._backend.describe()
        info = self._backend.start(self._spec)
        self._functions = targets.functions(self._name) if self._spec else {}
        self._workload = WORKLOADS[self._name](self._backend)
        # What is compiled or imported on first use would be so again in every fork.
        self._backend.generate([Request(prompt_ids=(9, 10) * 4, max_tokens=8)])
        gc.freeze()
        return info

    def mutants(self) -> dict[str, list[str]]:
        """Each with the lines of which one must run for it to matter."""
        return {
            f"{place}:{name}": [f"{place}:{n}" for n in range(change.statement, change.old.end_lineno + 1)]
            for place, (function, branches_only) in self._functions.items()
            for name, change in operators.changes(function, branches_only=branches_only).items()
        }

    def fork(self, mutant: str | None) -> None:
        self.end_fork()
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._fork = context.Process(target=self._serve, args=(theirs, mutant))
        self._fork.start()
        theirs.close()
        # A mutant that cannot be made is our error, and must not pass for a crash of the engine.
        self._pipe.recv()

    def end_fork(self) -> None:
        if self._fork:
            self._fork.kill()
            self._fork.join()

    def ask(self, method: str, arguments: Sequence[Any], seconds: float) -> Sequence[Any]:
        """The kind of reply, its content, the lines that ran and the CPU time. A hang is in CPU time too."""
        self._pipe.send((method, arguments, seconds))
        hangs = not self._pipe.poll(seconds * _WALL_SECONDS_PER_CPU_SECOND)
        try:
            if not hangs:
                return self._pipe.recv()
        except EOFError:
            pass
        self.end_fork()
        kind = "hang" if hangs or self._fork.exitcode == -signal.SIGPROF else "crash"
        return "failure", Failure(kind=kind, message="the engine's process gave no answer"), (), seconds

    def _serve(self, pipe: Connection, mutant: str | None) -> None:
        self._pipe.close()
        lines: set[tuple[str, int]] = set()
        if mutant:
            file, name, change = mutant.split(":", 2)
            function, branches_only = self._functions[f"{file}:{name}"]
            operators.swap_in(function, change, branches_only=branches_only)
        pipe.send(None)
        while True:
            method, arguments, seconds = pipe.recv()
            # Tracing is slow. Of a run's calls, only those that stand alone can be answered from memory.
            if self._functions and not mutant and (method == "answers" or self._backend.independent_requests):
                self._trace(lines)
            began = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, seconds)
            reply = self._answer(method, arguments)
            signal.setitimer(signal.ITIMER_PROF, 0)
            sys.settrace(None)
            pipe.send((*reply, [f"{place}:{line}" for place, line in lines], time.process_time() - began))
            lines.clear()

    def _answer(self, method: str, arguments: Sequence[Any]) -> tuple[str, Any]:
        try:
            if method == "waves":
                return "value", list(self._workload.waves(*arguments))
            return "value", getattr(self._workload if method == "answers" else self._backend, method)(
                *arguments
            )
        except UsageError as error:
            return "usage", str(error)
        except Exception as error:
            return "failure", as_failure(error)

    def _trace(self, lines: set[tuple[str, int]]) -> None:
        places = {id(function.__code__): place for place, (function, _) in self._functions.items()}

        def on_line(frame: Any, event: str, _: Any) -> Any:
            lines.add((places[id(frame.f_code)], frame.f_lineno))
            return on_line

        sys.settrace(lambda frame, *_: on_line if id(frame.f_code) in places else None)

"""The only owner of engines: both sides loaded when they fit, one at a time when they do not."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from specparity.backends import EngineInfo, Setup, Spec, UsageError
from specparity.backends.engine import Engine as Engine
from specparity.backends.errors import EngineError, last_lines
from specparity.backends.fingerprint import Signature
from specparity.runner.progress import Progress

#: Gives a side's engine, started anew if it has failed.
GetEngine = Callable[[], Engine]


@dataclass
class EngineUsage:
    """What a command's engines have cost, over all its setups."""

    started: list[Engine] = field(default_factory=list)
    seconds_starting: float = 0.0

    @property
    def starts(self) -> int:
        return len(self.started)

    @property
    def seconds_per_start(self) -> float:
        return self.seconds_starting / max(self.starts, 1)

    @property
    def requests(self) -> int:
        return sum(engine.requests for engine in self.started)

    @property
    def retries(self) -> int:
        return sum(engine.retries for engine in self.started)


class EnginePool:
    def __init__(self, setup: Setup, progress: Progress, usage: EngineUsage) -> None:
        self.setup, self.usage = setup, usage
        self._progress = progress
        self._one_at_a_time = os.environ.get("SPECPARITY_ONE_ENGINE", "0") not in ("", "0")
        self._plain: Engine | None = None
        self._speculative: Engine | None = None
        self._spec: Spec | None = None
        self._label = ""
        # Describing the model costs an import of the engine, so that worker goes on to be a side.
        self._unstarted: Engine | None = Engine(setup)
        self.model = self._unstarted.model
        #: What the engines really use, once one has started.
        self.info: EngineInfo | None = None
        self._latest: dict[str, Engine] = {}
        #: By spec. A start that failed once is not tried again.
        self.failed_starts: dict[str, EngineError] = {}
        #: In place of the setup's, for the speculative engines that start from now on.
        self.speculative_timeout: float | None = None

    @property
    def holds_both(self) -> bool:
        """Whether both sides fit at once, as far as is known."""
        return not self._one_at_a_time and (self.info is None or self.info.room_for_another)

    def pin(self, specs: Sequence[Spec]) -> None:
        """Before any start: make the setup one that differs between the sides in speculation alone."""
        engine = self.any()
        self.setup, self.model = engine.pin(specs) or self.setup, engine.model

    def any(self) -> Engine:
        """For tokenising and checking, which need no weights."""
        for engine in (self._unstarted, self._plain, self._speculative):
            if engine and not engine.closed:
                return engine
        self._unstarted = Engine(self.setup, self.model)
        return self._unstarted

    def plain(self) -> Engine:
        if self._plain is None or self._plain.closed:
            self._close_unless_room(self._speculative)
            try:
                self._plain = self._start(None, "the plain engine")
            except EngineError as error:
                raise UsageError(
                    f"The plain engine does not start: {error}\n"
                    f"Check --model, --dtype and --engine.{last_lines(error.failure)}"
                ) from error
        return self._plain

    def speculative(self, spec: Spec, label: str) -> Engine:
        """Raises EngineError if it crashes, hangs or refuses at the start."""
        if label in self.failed_starts:
            raise self.failed_starts[label]
        if self._speculative is None or self._speculative.closed or self._spec != spec:
            if self._speculative:
                self._speculative.close()
            self._close_unless_room(self._plain)
            self._speculative, self._spec = self._start_speculative(spec, label), spec
            self._speculative.timeout = self.speculative_timeout or self._speculative.timeout
            self._label, self._latest[label] = label, self._speculative
        return self._speculative

    def last_speculative(self) -> Engine:
        assert self._spec is not None
        return self.speculative(self._spec, self._label)

    def forget_speculative(self) -> None:
        """The next one will have seen no request."""
        if self._speculative:
            self._speculative.close()

    def loaded_by_plain(self) -> Sequence[Signature] | None:
        """None if it is not running."""
        return self._plain.loaded_files() if self._plain else None

    def log_of(self, label: str) -> str:
        return self._latest[label].log() if label in self._latest else ""

    def has_room(self) -> bool:
        """Whether the other side can be had without closing the one that is loaded."""
        loaded = [engine for engine in (self._plain, self._speculative) if engine and not engine.closed]
        return len(loaded) == 2 or (bool(loaded) and self._leaves_room(loaded[0]))

    def close(self) -> None:
        for engine in (self._speculative, self._plain, self._unstarted):
            if engine:
                engine.close()

    def _start_speculative(self, spec: Spec, label: str) -> Engine:
        try:
            return self._start(spec, f"the engine with {label}")
        except EngineError as error:
            if not _is_out_of_memory(error):
                self.failed_starts[label] = error
                raise
            if self._plain is None or self._plain.closed:
                raise UsageError(
                    f"The engine with {label} does not fit in memory: {error}\n"
                    f"Free some, or try a smaller drafter or dtype.{last_lines(error.failure)}"
                ) from error
        self._one_at_a_time = True
        self._plain.close()
        return self._start_speculative(spec, label)

    def _start(self, spec: Spec | None, name: str) -> Engine:
        self._progress.doing(f"Starting {name}")
        if self._unstarted is None or self._unstarted.closed:
            self._unstarted = Engine(self.setup, self.model)
        engine = self._unstarted
        self.usage.started.append(engine)
        began = time.monotonic()
        try:
            info = engine.start(spec)
        except BaseException:
            engine.close()
            raise
        finally:
            self.usage.seconds_starting += time.monotonic() - began
        self._unstarted = None
        self.info = self.info or info
        return engine

    def _leaves_room(self, engine: Engine) -> bool:
        return engine.info is not None and engine.info.room_for_another and not self._one_at_a_time

    def _close_unless_room(self, engine: Engine | None) -> None:
        if engine and not self._leaves_room(engine):
            engine.close()


def _is_out_of_memory(error: EngineError) -> bool:
    text = error.failure.message.lower()
    return any(words in text for words in ("out of memory", "outofmemory", "memoryerror", "allocate memory"))

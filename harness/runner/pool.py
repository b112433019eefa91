"""The only owner of engines: both sides loaded when they fit, one at a time when they do not."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from specparity.backends import EngineInfo, Setup, Spec, UsageError
from specparity.backends.engine import Engine as Engine
from specparity.backends.errors import EngineError, last_lines
from specparity.backends.fingerprint import Signature
from specparity.backends.redaction import leaves
from specparity.backends.shortages import Shortage, shortage_at_start
from specparity.runner.progress import Progress

#: Gives a side's engine, started anew if it has failed.
GetEngine = Callable[[], Engine]
# What happened to a start, and the way out.
_SHORTAGES: dict[Shortage, tuple[str, str]] = {
    "memory": ("does not fit in memory", "Free some, or shorten the context or the batch with --engine."),
    "download": ("cannot download its files", "Check the name, the network and HF_TOKEN, then run again."),
    "machine": ("cannot start on this machine", "Mend that, then run again."),
}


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
        self._pinned: dict[str, Any] = {}
        # Describing the model costs an import of the engine, so that worker goes on to be a side.
        self._unstarted: Engine | None = Engine(setup)
        self.model = self._unstarted.model
        #: What the engines really use, once one has started.
        self.info: EngineInfo | None = None
        self._latest: dict[str, Engine] = {}
        #: By spec. A start that failed once is not tried again.
        self.failed_starts: dict[str, EngineError] = {}

    @property
    def holds_both(self) -> bool:
        """Whether both sides fit at once, as far as is known."""
        return not self._one_at_a_time and (self.info is None or self.info.room_for_another)

    def pin(self, specs: Sequence[Spec]) -> None:
        """Before any start: make the setup one that differs between the sides in speculation alone."""
        engine = self.any()
        given = self.setup.options
        self.setup, self.model = engine.pin(specs) or self.setup, engine.model
        self._pinned = {name: value for name, value in self.setup.options.items() if given.get(name) != value}

    def notes(self) -> list[str]:
        """What a reader who deploys the engine's defaults must know."""
        changed = [
            f"{name}={value}" for name, value in leaves("", {**self.model.changed_defaults, **self._pinned})
        ]
        return [f"Not the engine's defaults, on both sides: {', '.join(changed)}."] if changed else []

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
                self._plain = self._start_beside(self._speculative, None, "the plain engine")
            except EngineError as error:
                shortage = shortage_at_start(error.failure)
                advice = _SHORTAGES[shortage][1] if shortage else "Check --model, --dtype and --engine."
                raise UsageError(
                    f"The plain engine does not start: {error}\n{advice}{last_lines(error.failure)}"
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
            return self._start_beside(self._plain, spec, f"the engine with {label}")
        except EngineError as error:
            if shortage := shortage_at_start(error.failure):
                what, advice = _SHORTAGES[shortage]
                raise UsageError(
                    f"The engine with {label} {what}: {error}\n{advice}{last_lines(error.failure)}"
                ) from error
            self.failed_starts[label] = error
            raise

    def _start_beside(self, other: Engine | None, spec: Spec | None, name: str) -> Engine:
        """If it fails where the other side may be in its way, it is tried again alone."""
        try:
            return self._start(spec, name)
        except EngineError as error:
            if other is None or other.closed or other.info is None:
                raise
            # Two engines on one accelerator can clash in more ways than their errors tell.
            may_clash = other.info.device not in ("", "cpu") and error.failure.kind == "crash"
            if not (may_clash or shortage_at_start(error.failure) == "memory"):
                raise
        other.close()
        engine = self._start(spec, name)
        self._one_at_a_time = True
        return engine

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

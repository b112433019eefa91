"""The work of a gate. A cell is one setup, and its steps are what the journal records."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from specparity.bundles.loading import Bundle
from specparity.cases.selection import Selection
from specparity.config import RunConfig
from specparity.gate.engine_table import EngineKeys
from specparity.gate.selector import Place
from specparity.reporting.gate_schema import Coordinates, StepKind


@dataclass(frozen=True, kw_only=True)
class GateStep:
    #: A digest of all that the gate file says of it. It is the same on every machine.
    key: str
    source: StepKind
    #: The spec's name in the gate file, and its label for `--spec`.
    name: str
    spec: str
    method: str | None
    #: Suites and case files.
    suites: tuple[str, ...] = ()
    min_acceptance: float | None = None
    budget: float = 0
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class Cell:
    coordinates: Coordinates
    steps: tuple[GateStep, ...]
    #: The gate file's folder. Relative paths start there.
    folder: Path
    #: None for a bundle whose backend is not in the gate.
    config: RunConfig | None
    selection: Selection | None = None
    bundle: Bundle | None = None
    #: Its model is one of `tiny:all`, which no engine loads every one of.
    swept: bool = False
    #: Its engine's, for the `gpus`, `cpus` and `resources` that it takes.
    keys: EngineKeys = field(default_factory=EngineKeys)

    @property
    def id(self) -> str:
        return str(self.coordinates)

    @property
    def engine_starts(self) -> int:
        """If both sides fit at once, nothing is cached and nothing crashes."""
        sources = [step.source for step in self.steps if step.source != "parsers"] if self.config else []
        return ("cases" in sources) + sum(1 if source == "cases" else 2 for source in sources)

    def place(self, step: GateStep) -> Place:
        return {**self.coordinates.place(), "spec": (step.name, step.spec, step.method)}


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """A machine of a cluster may lack the folder, and need nothing from it."""
    before = Path.cwd()
    os.chdir(folder if folder.is_dir() else before)
    try:
        yield
    finally:
        os.chdir(before)

"""`fuzz`: its options, and a budget for each model."""

import random
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from specparity.backends import UsageError
from specparity.cases.selection import Selection, select
from specparity.config import RunConfig, positive
from specparity.files import cache_folder
from specparity.options import DEFAULT_FUZZ_BUDGET
from specparity.runner.progress import Progress
from specparity.runner.sweep import for_each_model
from specparity.runner.task import Task
from specparity.search.examples import ExampleDatabase
from specparity.search.explorer import Strategy
from specparity.search.fuzz_run import FuzzRun


def fuzzing_from_options(
    config: RunConfig,
    values: Mapping[str, Any],
    progress: Progress,
    strategy: Strategy | None = None,
    selection: Selection | None = None,
) -> Task:
    """`values` holds the FUZZ_OPTIONS by name, as text or as numbers."""
    seed, database = values["seed"], values["database"]
    if seed is not None and not re.fullmatch(r"-?[0-9]{1,30}", str(seed).strip()):
        raise UsageError(f"--seed takes a whole number, not {seed!r}.")
    folder = Path(database).expanduser() if database else cache_folder("examples")
    if folder.is_file():
        raise UsageError(f"--database {database}: that is a file. Give a folder.")
    return fuzzing(
        config,
        budget=positive("--budget", values["budget"], float) or DEFAULT_FUZZ_BUDGET,
        seed=None if seed is None else int(seed),
        progress=progress,
        database=folder if database or config.cache else None,
        strategy=strategy,
        selection=selection,
    )


def fuzzing(
    config: RunConfig,
    *,
    budget: float,
    seed: int | None,
    progress: Progress,
    database: Path | None = None,
    strategy: Strategy | None = None,
    selection: Selection | None = None,
) -> Task:
    start = selection or select((), ())
    deadline, chosen = (
        time.monotonic() + budget,
        random.SystemRandom().randrange(10**6) if seed is None else seed,
    )

    def of_one_model(config: RunConfig, models_left: int) -> FuzzRun:
        share = max(deadline - time.monotonic(), budget / 10) / models_left
        examples = ExampleDatabase(database, config.setup) if database else None
        return FuzzRun(
            config, share, progress, seed=chosen, examples=examples, strategy=strategy, selection=start
        )

    return for_each_model(config, of_one_model, progress)

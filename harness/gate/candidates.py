"""Tells whether the shards of a merge have tested one candidate."""

import hashlib
import os
import subprocess
from collections.abc import Iterable
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from specparity.backends import Setup
from specparity.backends.redaction import leaves
from specparity.backends.registry import find_backend
from specparity.backends.worker.client import find_python
from specparity.gate.cells import Cell
from specparity.gate.matrix import digest
from specparity.gate.records import Origin, Record

# The same in all jobs of a pipeline and in their retries. A nightly job can keep its commit.
PIPELINE_VARIABLES = (
    *("GITHUB_RUN_ID", "BUILDKITE_BUILD_ID", "CI_PIPELINE_ID", "CIRCLE_PIPELINE_ID", "BUILD_BUILDID"),
    "BUILD_TAG",
)
# Shards that are started together, or in turn, leave no longer pause.
_LONGEST_PAUSE_MINUTES = 30
_FIND_PACKAGE = "import importlib.util, sys; print(importlib.util.find_spec(sys.argv[1]).origin)"
_LOOKUP_SECONDS = 60
_LONG_AGO = Origin(gate="", candidate=None, began=0, ended=0, generation=1)
_ADVICE = "Run every shard again, or name the candidate with --candidate in each."


class _ShardPart(NamedTuple):
    """What one run of a gate did on one engine."""

    began: float
    ended: float
    generation: int
    candidate: str | None
    engine: str | None
    code: str | None


def candidate_of_pipeline() -> str | None:
    return next((os.environ[name] for name in PIPELINE_VARIABLES if os.environ.get(name)), None)


def code_digest(setup: Setup) -> str | None:
    """Of the engine's package, and of the programs that its options name. None if it has neither."""
    backend = find_backend(setup.backend)
    named = (Path(value) for _, value in leaves("", setup.options) if isinstance(value, str))
    files = [path for path in named if os.access(path, os.X_OK) and path.is_file()]
    parts = [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]
    if backend.requires and not backend.is_client:
        command = [find_python(setup.python), "-c", _FIND_PACKAGE, backend.requires[0]]
        found = subprocess.run(
            command, env=setup.environment(os.environ), capture_output=True, timeout=_LOOKUP_SECONDS
        )
        if (origin := Path(os.fsdecode(found.stdout).strip())).name == "__init__.py":
            parts.append(_package_digest(origin.parent))
    return digest(parts) if parts else None


@cache
def _package_digest(folder: Path) -> str:
    """A library counts by its size, since two builds of one source differ in their bytes."""
    content = hashlib.sha256()
    for path in sorted(
        path for path in folder.rglob("*") if path.suffix in (".py", ".so") and path.is_file()
    ):
        content.update(path.read_bytes() if path.suffix == ".py" else b"%d" % path.stat().st_size)
    return content.hexdigest()


def doubt_about_candidate(held: Iterable[tuple[Cell, Record]]) -> str | None:
    """Shards that share a name are trusted. Nothing shows what was behind a server, so else history tells."""
    by_run: dict[tuple[float, str | None], _ShardPart] = {}
    for cell, record in held:
        origin, engine = record.origin or _LONG_AGO, cell.coordinates.engine
        part = _ShardPart(
            origin.began, origin.ended, origin.generation, origin.candidate, engine, record.code
        )
        seen = by_run.get((part.began, engine), part)
        by_run[part.began, engine] = part._replace(
            ended=max(part.ended, seen.ended),
            generation=max(part.generation, seen.generation),
            code=part.code or seen.code,
        )
    parts = sorted(by_run.values(), key=lambda part: part.began)
    if len(names := sorted({part.candidate for part in parts if part.candidate})) > 1:
        return f"The shards are of the candidates {' and '.join(names)}. Name one with --candidate."
    for old, new in combinations(parts, 2):
        if old.began == new.began or (old.candidate and new.candidate):
            continue
        if old.generation < new.generation and (old.engine == new.engine or not old.code):
            return f"A shard was run again after another, which may be of an earlier candidate. {_ADVICE}"
        pause = new.began - max(part.ended for part in parts if part.began < new.began)
        if pause > 60 * _LONGEST_PAUSE_MINUTES and not _has_code_of(old, parts, since=new.began):
            return (
                f"Some shards ended more than {_LONGEST_PAUSE_MINUTES} minutes before the others began, and "
                f"may be of an earlier candidate. {_ADVICE}"
            )
    return None


def _has_code_of(old: _ShardPart, parts: Iterable[_ShardPart], since: float) -> bool:
    return bool(old.code) and any(part.began >= since and part.code == old.code for part in parts)

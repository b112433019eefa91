"""A bundle's manifest.json. A key with a default may be missing, as it is in an earlier release's bundle."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import msgspec

from specparity.backends import Setup, Spec, UsageError
from specparity.cases.transcripts.transcript import CutTranscript
from specparity.reporting.reproduction import Recurrence

SCHEMA = 1
MANIFEST = "manifest.json"
CASES = "cases.jsonl"
REGRESSION_TEST = "test_regression.py"
_MOST_TRIES = 1000
# How often a fault that is still there may pass all of its tries.
_MISS_RATE = 0.01


class RecordedFinding(msgspec.Struct, kw_only=True):
    kind: str
    message: str
    symptoms: list[str] = []
    needs: list[str] = []
    #: The ids of the cases that failed. Empty for a check of the whole spec.
    cases: list[str]


class RecordedEngine(msgspec.Struct, kw_only=True):
    specparity: str = ""
    engine_version: str | None = None
    engine_commit: str | None = None
    model: str | None = None
    dtype: str | None = None
    device: str | None = None
    settings: dict[str, Any] = {}
    #: None for a running server, which may be anywhere.
    machine: dict[str, Any] | None = None


class Manifest(msgspec.Struct, kw_only=True):
    schema: int = SCHEMA
    finding: RecordedFinding
    notes: list[str]
    holds_user_prompts: bool = False
    #: Whether the cases are as they were sent. If not, they have a mark in place of the home folder.
    cases_verbatim: bool = False
    setup: Setup
    #: Variables that were set but are not shown. A replay needs them in its shell.
    withheld_variables: list[str] = []
    spec: Spec
    strict: bool
    min_acceptance: float | None = None
    #: How often the cases must pass before the fault counts as gone.
    tries: Annotated[int, msgspec.Meta(ge=1, le=_MOST_TRIES)] | None = None
    #: Why passing cases cannot show that the fault is gone, if they cannot.
    doubt: str | None = None
    #: Options that a release may lack, which then has nothing to pin or to turn off.
    pinned: list[str]
    found_with: RecordedEngine = msgspec.field(default_factory=RecordedEngine)
    #: By case, where its prompt is text.
    prompt_ids: dict[str, list[int]]
    #: Only for a parser's fault, where they stand in for the model and the cases.
    transcript: CutTranscript | msgspec.UnsetType = msgspec.UNSET
    wrong_part: str | msgspec.UnsetType = msgspec.UNSET

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = msgspec.to_builtins(self, enc_hook=str)
        del document["setup"]["python"]
        return document


def tries_needed(recurrence: Recurrence | None) -> int:
    """A few tries say little of a fault's rate, so it is taken to be half of a cautious estimate."""
    tries, failures = recurrence if recurrence and recurrence.failures else (1, 1)
    rate = 0.5 * failures / (tries + 2)
    return min(math.ceil(math.log(_MISS_RATE) / math.log(1 - rate)), _MOST_TRIES)


def read_document(path: Path, source: Path) -> dict[str, Any]:
    """`source` is the bundle as the user named it."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{source}: {MANIFEST} cannot be read ({error}). Get the bundle again.") from error
    schema = document.get("schema") if isinstance(document, dict) else None
    if schema != SCHEMA:
        way_out = "Upgrade specparity." if isinstance(schema, int) else "Is it a specparity bundle?"
        raise UsageError(f"{source}: {MANIFEST} has the schema {schema!r}, not {SCHEMA}. {way_out}")
    return dict(document)


def as_manifest(document: Any, source: Path) -> Manifest:
    try:
        return msgspec.convert(document, Manifest)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{source}: in {MANIFEST}: {error}. Correct it, or get the bundle again.") from error

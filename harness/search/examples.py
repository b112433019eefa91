"""Keeps the smallest case of each finding, for later searches to try first."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hypothesis.database import DirectoryBasedExampleDatabase

from specparity.backends import Setup, UsageError
from specparity.cases.case import Case
from specparity.specs import parse_spec

SCHEMA = 1


class StoredExample(NamedTuple):
    #: The finding's kind and cause. A newer example of it replaces this one.
    finding: str
    spec: str
    switches: Mapping[str, Any]
    cases: list[Case]


class ExampleDatabase:
    def __init__(self, folder: Path, setup: Setup) -> None:
        self.folder = folder
        self._database = DirectoryBasedExampleDatabase(folder)
        # Token ids mean nothing to another model, but they hold across an engine's releases.
        self._key = json.dumps([setup.backend, setup.model or setup.spec_url]).encode()

    def load(self) -> list[StoredExample]:
        return sorted((example for _, example in self._entries()), key=lambda example: example.finding)

    def save(self, example: StoredExample) -> bool:
        """Whether it could be written. The older example goes only once the newer one is there."""
        document = {
            "schema": SCHEMA,
            **example._asdict(),
            "cases": [case.to_dict() for case in example.cases],
        }
        value = json.dumps(document).encode()
        with contextlib.suppress(OSError):
            if value not in dict(self._entries()):
                # Hypothesis would take what a killed writer left of this value for the whole.
                self._database.delete(self._key, value)
                self._database.save(self._key, value)
            # Nor does it say when it fails to write.
            if value in (stored := dict(self._entries())):
                for other, older in stored.items():
                    if other != value and older.finding == example.finding:
                        self._database.delete(self._key, other)
                return True
        return False

    def _entries(self) -> Iterator[tuple[bytes, StoredExample]]:
        """What is damaged, or from a later release, is left where it is."""
        with contextlib.suppress(OSError):
            for value in self._database.fetch(self._key):
                with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, UsageError):
                    document = json.loads(value)
                    if document["schema"] == SCHEMA and parse_spec(document["spec"]):
                        cases = [Case.from_dict(case) for case in document["cases"]]
                        switches = dict(document["switches"])
                        yield (
                            value,
                            StoredExample(str(document["finding"]), document["spec"], switches, cases),
                        )

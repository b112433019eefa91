"""Reads a bundle as data. Nothing in it is trusted, and nothing is applied yet."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from specparity.backends import Setup, Spec, UsageError
from specparity.backends.repro import HOME_MARK
from specparity.bundles.manifest import CASES, MANIFEST, Manifest, as_manifest, read_document
from specparity.bundles.privacy import map_strings
from specparity.bundles.trust import review
from specparity.bundles.unpacking import unpacked
from specparity.cases.case import Case
from specparity.cases.files import load_cases
from specparity.config import positive
from specparity.specs import parse_spec, spec_label


@dataclass(frozen=True, kw_only=True)
class Bundle:
    #: The folder or the zip.
    path: Path
    #: The finding's.
    kind: str
    message: str
    cases: tuple[Case, ...]
    #: The settings that could run code or reach another machine. A replay applies them only if told to.
    needs_trust: tuple[str, ...]
    _setup: Setup
    _spec: Spec
    _manifest: Manifest


def load_bundle(path: str | os.PathLike[str]) -> Bundle:
    """Raises UsageError if it is no bundle, or if replaying it would run code that it holds."""
    source = Path(path).expanduser().absolute()
    with unpacked(source) as folder:
        manifest = as_manifest(_at_home(read_document(folder / MANIFEST, source)), source)
        cases = tuple(
            replace(case, id=_at_home(case.id))
            if manifest.cases_verbatim
            else Case.from_dict(_at_home(case.to_dict()))
            for case in load_cases(str(folder / CASES))
        )
        if lost := set(manifest.finding.cases) - {case.id for case in cases}:
            raise UsageError(f"{source}: {CASES} lacks the failing case {min(lost)!r}. Get the bundle again.")
        positive(f"The timeout in {MANIFEST}", manifest.setup.timeout, float)
        setup, spec = replace(manifest.setup, python=None), parse_spec(spec_label(asdict(manifest.spec)))
        return Bundle(
            path=source,
            kind=manifest.finding.kind,
            message=manifest.finding.message,
            cases=cases,
            needs_trust=review(setup, spec, cases, folder, source),
            _setup=setup,
            _spec=spec,
            _manifest=manifest,
        )


def _at_home(value: Any) -> Any:
    return map_strings(value, lambda text: text.replace(HOME_MARK, str(Path.home())))

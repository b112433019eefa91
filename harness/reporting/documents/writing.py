"""Saves a report in every format."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from specparity.backends import UsageError
from specparity.files import write_atomically
from specparity.reporting.documents.junit import junit_parts
from specparity.reporting.documents.markdown import render_markdown
from specparity.reporting.documents.overview import Overview
from specparity.reporting.documents.page import page_parts
from specparity.reporting.encoding import json_parts
from specparity.reporting.schema import ReportDoc

_RENDERERS: dict[str, Callable[[Overview], Iterable[str]]] = {
    "junit.xml": junit_parts,
    "report.md": render_markdown,
    "report.html": page_parts,
}


def write_documents(document: ReportDoc, folder: Path) -> None:
    """A file appears whole or not at all."""
    _save(folder / "report.json", json_parts(document))
    unwritten = dict(_RENDERERS)
    try:
        overview = Overview(document)
        for name, render in _RENDERERS.items():
            _save(folder / name, render(overview))
            del unwritten[name]
    finally:
        # An earlier run's pass must not stay beside this run's JSON.
        for name in unwritten:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def _save(path: Path, text: Iterable[str]) -> None:
    try:
        write_atomically(path, text)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror or error}. Free some space, or give another --out."
        ) from error

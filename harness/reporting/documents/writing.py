"""Saves a report in every format."""

import contextlib
import json
import uuid
from pathlib import Path
from typing import Any

from specparity.backends import UsageError
from specparity.reporting.documents.junit import render_junit
from specparity.reporting.documents.markdown import render_markdown
from specparity.reporting.documents.overview import Overview
from specparity.reporting.documents.page import render_page

_RENDERERS = {"junit.xml": render_junit, "report.md": render_markdown, "report.html": render_page}


def write_documents(document: dict[str, Any], folder: Path) -> None:
    """`document` is what `--json` prints. Each file appears whole or not at all."""
    # An engine's settings may hold an infinity, which no strict reader of JSON takes.
    document = json.loads(json.dumps(document, default=str), parse_constant=lambda _: None)
    _save(folder / "report.json", json.dumps(document) + "\n")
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


def _save(path: Path, text: str) -> None:
    # Not a temporary file, which only its owner could read: CI publishes reports as another user.
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            staged.write_bytes(text.encode())
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror or error}. Free some space, or give another --out."
        ) from error

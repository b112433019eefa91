"""Saves a report in every format."""

import contextlib
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from specparity.backends import UsageError
from specparity.reporting.documents.junit import render_junit
from specparity.reporting.documents.markdown import render_markdown
from specparity.reporting.documents.overview import TEXT_ONLY_VERDICTS, Json, Overview
from specparity.reporting.documents.page import page_parts
from specparity.reporting.streaming import json_parts

_RENDERERS: dict[str, Callable[[Overview], Iterable[str]]] = {
    "junit.xml": lambda overview: [render_junit(overview)],
    "report.md": lambda overview: [render_markdown(overview)],
    "report.html": page_parts,
}
_STRICT = json.JSONEncoder(default=str, allow_nan=False)


def write_documents(document: dict[str, Any], folder: Path) -> None:
    """`document` is what `--json` prints. Its results are read once. A file appears whole or not at all."""
    results, shown = document["results"], list[Json]()
    document = {key: _as_read(None if key == "results" else value) for key, value in document.items()}
    _save(folder / "report.json", json_parts(document | {"results": _noting(results, shown)}, _encode))
    document["results"] = shown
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


def _as_read(value: object) -> Any:
    # An engine's settings may hold an infinity, which no strict reader of JSON takes.
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)


def _encode(value: object) -> str:
    try:
        return _STRICT.encode(value)
    except ValueError:
        return _STRICT.encode(_as_read(value))


def _noting(results: Iterable[Json], shown: list[Json]) -> Iterator[Json]:
    """Passes the results on, and keeps what the other formats show of them."""
    for result in results:
        yield result
        if result["verdict"] in TEXT_ONLY_VERDICTS:
            result = {**result, "plain": None, "speculative": {**result["speculative"], "token_ids": None}}
        shown.append(result)


def _save(path: Path, parts: Iterable[str]) -> None:
    # Not a temporary file, which only its owner could read: CI publishes reports as another user.
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with staged.open("wb") as file:
                file.writelines(map(str.encode, parts))
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror or error}. Free some space, or give another --out."
        ) from error

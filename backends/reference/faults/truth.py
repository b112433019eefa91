"""The ground truth for a benchmark, in a file of its own, since the protocol must not give a fault away."""

import json
from collections.abc import Sequence
from pathlib import Path

from ...errors import UsageError
from ..row import Row
from .fault import Site

SCHEMA = 1


def write_truth(path: str, site: Site | None, rows: Sequence[Row]) -> None:
    """Append a line for each row. With no rows, this only checks that the file can be written."""
    records = (
        {
            "schema": SCHEMA,
            "fault": site.fault.name if site else None,
            "prompt_ids": row.request.prompt_ids,
            "token_ids": row.output,
            "fired_at": site.fired_at(row) if site else None,
        }
        for row in rows
    )
    try:
        with Path(path).expanduser().open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
    except OSError as error:
        raise UsageError(
            f"Cannot write truth={path}: {error}. Give a file in a folder that exists."
        ) from error

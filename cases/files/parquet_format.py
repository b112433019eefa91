"""Reads Parquet. A row's number stands where other formats have a line's."""

import os
from pathlib import Path
from typing import Any

from specparity.backends import UsageError
from specparity.cases.files.located import CaseList, LineError, LocatedDict, LocatedList
from specparity.cases.files.text import opened
from specparity.cases.limits import CASE_FILE

_MAGIC = b"PAR1"


def is_parquet(file: str) -> bool:
    # A pipe can be read only once, and Parquet cannot be read from one.
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return False
    with opened(file, lambda: Path(file).open("rb")) as data:
        start = data.read(len(_MAGIC) + 1)
    # A Thrift field follows, where a prompt would have a letter or a space.
    return file.lower().endswith(".parquet") or (start.startswith(_MAGIC) and start[-1] < ord(" "))


def read_parquet(file: str) -> LocatedList:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UsageError(
            f"{file}: Reading Parquet needs pyarrow: pip install 'specparity[parquet]'"
        ) from None
    rows, size = CaseList(), 0
    try:
        with Path(file).open("rb") as data:
            for batch in pyarrow.parquet.ParquetFile(data).iter_batches(batch_size=256):
                if (size := size + batch.nbytes) > CASE_FILE.size:
                    raise LineError(1, CASE_FILE.refusal)
                for row in batch.to_pylist():
                    rows.add(_located(row, len(rows) + 1), len(rows) + 1)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
        raise LineError(
            1,
            "This is not a whole Parquet file. If it is a Git LFS pointer or was cut off, download it again.",
        ) from None
    return rows


def _located(value: Any, row: int) -> Any:
    """Without nulls: Parquet gives each object every key that any other in its column has."""
    if isinstance(value, list):
        return [_located(item, row) for item in value]
    if not isinstance(value, dict):
        return value
    located = LocatedDict()
    for key, item in value.items():
        if item is not None:
            located.add(key, _located(item, row), row)
    return located

"""Reads the header of a safetensors file: a length in eight bytes, then JSON."""

import math
import re
from dataclasses import dataclass
from typing import Any

from specparity.doctor.files import LFS_POINTER, LFS_REASON, DamagedError, Files

_LENGTH_BYTES = 8
# The safetensors library refuses a longer header.
_LONGEST_HEADER = 100_000_000
# Beyond it a file cannot even be asked for its bytes.
_LARGEST_OFFSET = 2**62


@dataclass(frozen=True)
class Tensor:
    file: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int
    #: False in a file that was cut down to its header.
    has_data: bool


def read_header(files: Files, file: str) -> dict[str, Tensor]:
    opening, size = files.read_range(file, 0, len(LFS_POINTER))
    if opening == LFS_POINTER:
        raise DamagedError(files, file, LFS_REASON)
    length = int.from_bytes(opening[:_LENGTH_BYTES], "little")
    if size >= _LENGTH_BYTES and not 0 < length <= _LONGEST_HEADER:
        raise DamagedError(files, file, f"is not safetensors: it claims a header of {length:,} bytes")
    data_start = _LENGTH_BYTES + length
    if size < data_start:
        raise DamagedError(files, file, f"is truncated: it ends inside its header, after {size:,} bytes")
    header = files.parse_object(file, files.read_range(file, _LENGTH_BYTES, length)[0])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if not _is_sound(entry):
            raise DamagedError(files, file, f"has a corrupt header entry for {name}")
        start, end = (data_start + offset for offset in entry["data_offsets"])
        tensors[name] = Tensor(file, entry["dtype"], tuple(entry["shape"]), start, end, size > data_start)
    needed = max((tensor.end for tensor in tensors.values()), default=0)
    # No broken download stops at the header's very last byte. Such a copy was made to be examined.
    if data_start < size < needed:
        raise DamagedError(files, file, f"is truncated: it has {size:,} of {needed:,} bytes")
    return tensors


def _is_sound(entry: Any) -> bool:
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [start, end]}:
            if not all(
                type(number) is int and 0 <= number < _LARGEST_OFFSET for number in (*shape, start, end)
            ):
                return False
            width = re.search(r"\d{1,3}", dtype)
            bits = int(width[0]) if width else 8
            return bool(math.prod(shape) * bits == (end - start) * 8)
    return False

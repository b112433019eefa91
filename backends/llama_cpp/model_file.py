"""Finds a GGUF model and reads its header.

The gguf package's reader makes an array of each string, which takes 6 s for a vocabulary of 49,000.
"""

import re
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import UsageError

QUANTISED = "quantised"
_SHARD = re.compile(r"-(\d{5})(-of-\d{5}\.gguf)$")
_STATE_SETTING = re.compile(r"[^.]+\.(ssm|wkv|shortconv|kda)\.")
# By the format's number for each type of value; 8 is a string and 9 an array.
_SCALARS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_FLOAT_TENSORS = {0: "float32", 1: "float16", 30: "bfloat16"}
_SPECIAL_TOKEN_TYPES = (2, 3)
_BOUNDARIES = {
    "window": "attention.sliding_window",
    "original length": "rope.scaling.original_context_length",
    "trained length": "context_length",
}


def find_gguf(name: str) -> Path:
    """A file, or the one model in a folder. Of a model in several parts, the first."""
    path = Path(name)
    if path.is_file():
        return path
    if not path.is_dir():
        raise UsageError(
            f"There is no file {name}. llama.cpp takes a GGUF file, or a folder that holds one, or "
            "tiny:llama. Download a model from the hub first: hf download REPOSITORY FILE.gguf."
        )
    models = [
        file
        for file in sorted(path.glob("*.gguf"))
        if not file.name.startswith("mmproj")
        and not ((part := _SHARD.search(file.name)) and int(part[1]) > 1)
    ]
    if not models:
        raise UsageError(f"{name} holds no .gguf file. Make one with llama.cpp's convert_hf_to_gguf.py.")
    if len(models) > 1:
        raise UsageError(f"{name} holds several models: {', '.join(m.name for m in models)}. Name one file.")
    return models[0]


class ModelFile:
    def __init__(self, name: str) -> None:
        self.path = find_gguf(name)
        self.parts = list(_parts(self.path))
        headers = [_read_header(part) for part in self.parts]
        self._metadata = headers[0][0]
        #: Those of its tensors.
        self.dtypes = {_FLOAT_TENSORS.get(kind, QUANTISED) for _, kinds in headers for kind in kinds}
        self.bytes = sum(part.stat().st_size for part in self.parts)

    @property
    def boundaries(self) -> dict[str, int]:
        architecture = self._metadata.get("general.architecture")
        found = {name: self._metadata.get(f"{architecture}.{key}") for name, key in _BOUNDARIES.items()}
        return {name: length for name, length in found.items() if isinstance(length, int) and length > 0}

    @property
    def is_recurrent(self) -> bool:
        """Whether any layer keeps a state, which cannot be wound back as a cache can."""
        return any(map(_STATE_SETTING.match, self._metadata))

    @cached_property
    def special_ids(self) -> set[int]:
        kinds = self._metadata.get("tokenizer.ggml.token_type", ())
        return {token_id for token_id, kind in enumerate(kinds) if kind in _SPECIAL_TOKEN_TYPES}

    @property
    def vocabulary_size(self) -> int | None:
        return len(self._metadata.get("tokenizer.ggml.tokens", ())) or None

    @property
    def unk_id(self) -> int | None:
        return self._metadata.get("tokenizer.ggml.unknown_token_id")

    @property
    def has_chat_template(self) -> bool:
        return "tokenizer.chat_template" in self._metadata


def _parts(first: Path) -> Iterator[Path]:
    yield first
    if shard := _SHARD.search(first.name):
        for number in range(2, int(shard[2][4:9]) + 1):
            yield first.with_name(f"{first.name[: shard.start()]}-{number:05}{shard[2]}")


def _read_header(path: Path) -> tuple[dict[str, Any], set[int]]:
    """The metadata, and the types of the tensors."""
    try:
        with path.open("rb") as file:
            magic, version, tensors, entries = _unpack(file, "4sIQQ")
            if magic != b"GGUF" or version not in (2, 3):
                raise ValueError("it does not begin as one of version 2 or 3")
            metadata = {_value(file, _STRING): _value(file, *_unpack(file, "I")) for _ in range(entries)}
            kinds = set()
            for _ in range(tensors):
                _value(file, _STRING)
                (dimensions,) = _unpack(file, "I")
                kinds.add(_unpack(file, f"{dimensions}QIQ")[-2])
            return metadata, kinds
    except (struct.error, KeyError, MemoryError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path} is cut off or damaged. Download or convert it again.") from error
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path} as a GGUF file: {error}.") from error


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return file.read(*_unpack(file, "Q")).decode(errors="replace")
    if kind == _ARRAY:
        item, count = _unpack(file, "IQ")
        return [_value(file, item) for _ in range(count)]
    return _unpack(file, _SCALARS[kind])[0]


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))

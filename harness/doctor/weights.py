"""Finds the tensors that an engine would load, and whether their files are whole."""

import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from specparity.doctor.files import DamagedError, Files, UnreadableError
from specparity.doctor.headers import Tensor, read_header
from specparity.doctor.remarks import Checked, Problem, Remark, Remarks, Unchecked
from specparity.reporting.wording import counted, listed

INDEX = "model.safetensors.index.json"
_SINGLE = "model.safetensors"
_SHARD = re.compile(r"(.+-)(\d+)(-of-(\d{1,5})\.safetensors)")
_OTHER_FORMATS = (".gguf", ".bin", ".pt", ".pth")
# As many as the hub's client uses for downloads. The largest models have hundreds of shards.
_THREADS = 8

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Weights:
    #: None unless every header was read: a part cannot show what is missing.
    tensors: Tensors | None
    remarks: tuple[Remark, ...]


def read_weights(files: Files) -> Weights:
    try:
        index = _read_index(files)
        names = sorted(set(index.values())) or _unindexed_files(files.listing())
        headers = read_headers(files, names or [_SINGLE])
    except DamagedError as error:
        return Weights(None, (error.problem,))
    except UnreadableError as error:
        return Weights(None, (Unchecked(f"The tensors of {files.name}: {error}."),))
    if not headers and not names:
        others = [name for name in files.listing() if name.endswith(_OTHER_FORMATS)]
        reason = f"only safetensors can be read, and it has {listed(others) or 'none'}"
        return Weights(None, (Unchecked(f"The tensors of {files.name}: {reason}."),))
    if missing := [name for name in names if name not in headers]:
        message = f"{files.name} lacks {listed(missing)}, of {counted(len(names), 'weight file')}."
        return Weights(None, (Problem("missing_shard", "error", message, "Download or copy them again."),))
    tensors = {name: tensor for header in headers.values() for name, tensor in header.items()}
    return Weights(tensors, tuple(_describe(files, index, tensors)))


def read_headers(files: Files, names: Iterable[str]) -> dict[str, dict[str, Tensor]]:
    """Of those files that exist."""

    def read(name: str) -> tuple[str, dict[str, Tensor] | None]:
        try:
            return name, read_header(files, name)
        except FileNotFoundError:
            return name, None

    with ThreadPoolExecutor(_THREADS) as pool:
        return {name: header for name, header in pool.map(read, names) if header is not None}


def _read_index(files: Files) -> dict[str, str]:
    if files.fetch(INDEX) is None:
        return {}
    index = files.read_json(INDEX).get("weight_map")
    if not isinstance(index, dict) or not all(isinstance(file, str) for file in index.values()):
        raise DamagedError(files, INDEX, "has no weight_map from tensors to files")
    return index


def _unindexed_files(listing: list[str]) -> list[str]:
    """With the shards that their names promise."""
    names = {name for name in listing if name.endswith(".safetensors") and not name.startswith(".")}
    for stem, width, ending, total in {
        (shard[1], len(shard[2]), shard[3], int(shard[4])) for shard in map(_SHARD.fullmatch, names) if shard
    }:
        # A few exporters count from 0.
        first = 0 if f"{stem}{0:0{width}}{ending}" in names else 1
        names |= {f"{stem}{number:0{width}}{ending}" for number in range(first, first + total)}
    return sorted(names)


def _describe(files: Files, index: Mapping[str, str], tensors: Tensors) -> Remarks:
    if lost := [name for name in index if name not in tensors]:
        yield Problem(
            "stale_index",
            "error",
            f"{INDEX} of {files.name} lists tensors that no shard holds: {listed(lost)}.",
            "Export the checkpoint again, or restore the shards that belong to this index.",
        )
    elif not tensors:
        yield Unchecked(f"The tensors of {files.name}: its safetensors hold none.")
    else:
        shards = counted(len({tensor.file for tensor in tensors.values()}), "safetensors file")
        as_indexed = ", as its index says" if index else ""
        yield Checked(f"{files.name} has {counted(len(tensors), 'tensor')} in {shards}{as_indexed}.")
    if bare := sorted({tensor.file for tensor in tensors.values() if not tensor.has_data}):
        yield Unchecked(
            f"The data of {files.name}: {listed(bare)} has a header and no weights, so no engine can load it."
        )

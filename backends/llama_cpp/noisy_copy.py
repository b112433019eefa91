"""Writes a drafter with a chosen error rate: the target, with that share of its output rows swapped.

It names another token wherever the target's is among them. Rows are moved whole, so this works on
quantised weights too, and needs no calibration.
"""

from pathlib import Path

import gguf
import numpy

from ..errors import UsageError
from .model_file import ModelFile
from .tiny import finish

# The copy is kept in the cache, and drafts no faster than the target decodes.
MOST_BYTES = 5_000_000_000
_OUTPUT, _EMBEDDING = "output.weight", "token_embd.weight"


def write_noisy_copy(path: Path, name: str, error_rate: float) -> None:
    model = ModelFile(name)
    if model.bytes > MOST_BYTES or len(model.parts) > 1:
        raise UsageError(f"{name} is too large, or split, for a noisy copy. Give draft:model=FILE.gguf.")
    reader = gguf.GGUFReader(model.path)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key not in ("general.architecture", "general.alignment"):
            writer.add_key_value(key, field.contents(), field.types[0], sub_type=field.types[-1])
    tensors = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    # Tied embeddings are untied, so that the drafter still reads every token correctly.
    rows, kind = tensors.get(_OUTPUT) or tensors[_EMBEDDING]
    # Evenly spaced, so that they hold their share of the common tokens.
    chosen = numpy.flatnonzero(numpy.diff(numpy.floor(numpy.arange(len(rows) + 1) * error_rate)))
    order = numpy.arange(len(rows))
    order[chosen] = numpy.roll(chosen, 1)
    tensors[_OUTPUT] = (rows[order], kind)
    for tensor, (data, kind) in tensors.items():
        writer.add_tensor(tensor, data, raw_dtype=kind)
    finish(writer)

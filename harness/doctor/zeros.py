"""Searches for matrices of zeros, in files that are on this machine. It stops at the first value."""

from collections.abc import Collection
from itertools import islice

from specparity.doctor.headers import Tensor
from specparity.doctor.model import ModelFiles
from specparity.doctor.modules import Module
from specparity.doctor.remarks import Checked, Problem, Remarks, Unchecked
from specparity.reporting.wording import listed

_CHUNK = 2**20
# A float that was multiplied by zero keeps its sign bit.
_BYTES_OF_ZERO = b"\0\x80"
# A real model shows a value in its first matrix. The rest is for the odd one that was initialised to zero.
_SAMPLED_MATRICES = 16


def check_values(target: ModelFiles, owner: ModelFiles, vital: Collection[Module]) -> Remarks:
    """`vital` are the modules without which the head can draft nothing. Others may be zero by design."""
    if not vital:
        return
    if not all(_is_at_hand(owner, module.weight) for module in vital):
        yield Unchecked("Whether the head is all zeros: its data is not on this machine.")
    elif not (zeroed := [module.name for module in vital if _is_zero(owner, module.weight)]):
        yield Checked(f"The head is not all zeros ({listed([module.name for module in vital])}).")
    elif is_blank(target):
        yield Unchecked("Whether the head was zeroed: the target's own weights are all zeros too.")
    else:
        yield Problem(
            "zeroed_head",
            "error",
            f"Every value of {listed(zeroed)} in {owner.name} is zero, so almost no draft can be accepted.",
            "Copy the head's tensors from the original checkpoint, and keep the export from touching them.",
        )


def is_blank(model: ModelFiles) -> bool:
    """Whether it is a sparse or header-only placeholder, in which zeros mean nothing."""
    matrices = (tensor for tensor in (model.tensors or {}).values() if len(tensor.shape) > 1)
    sample = list(islice((m for m in matrices if model.files.on_disk(m.file)), _SAMPLED_MATRICES))
    return bool(sample) and all(_is_zero(model, tensor, chunks=1) for tensor in sample)


def _is_at_hand(model: ModelFiles, tensor: Tensor) -> bool:
    return tensor.has_data and model.files.on_disk(tensor.file) is not None


def _is_zero(model: ModelFiles, tensor: Tensor, chunks: int | None = None) -> bool:
    for start in range(tensor.start, tensor.end, _CHUNK)[:chunks]:
        data, _ = model.files.read_range(tensor.file, start, min(_CHUNK, tensor.end - start))
        if data.translate(None, _BYTES_OF_ZERO if "F" in tensor.dtype else b"\0"):
            return False
    return True

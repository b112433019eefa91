"""The small tensors that lead from a head's reduced vocabulary to the target's."""

import re
import struct

from specparity.doctor.files import UnreadableError
from specparity.doctor.headers import Tensor
from specparity.doctor.model import ModelFiles
from specparity.doctor.remarks import Checked, Problem, Remark, Remarks, Unchecked
from specparity.doctor.weights import Tensors
from specparity.doctor.zeros import is_blank

_FORMATS = {
    "I64": "q",
    "I32": "i",
    "I16": "h",
    "I8": "b",
    "U64": "Q",
    "U32": "I",
    "U16": "H",
    "U8": "B",
    "BOOL": "B",
}
# Sixteen times the largest vocabulary in use.
_MOST_ENTRIES = 2**22
_REBUILD = "Export the head again, with the vocabulary map that it was trained with."


def check_offsets(target: ModelFiles, head: ModelFiles, tensors: Tensors) -> Remarks:
    """EAGLE-3's d2t holds offsets: draft id i is target id i + d2t[i]. t2d marks the same ids."""
    d2t, t2d = _find(tensors, "d2t|draft_id_to_target_id"), _find(tensors, "t2d")
    size, full = head.number("draft_vocab_size", "vocab_size"), target.vocab_size or head.vocab_size
    if not size or not full:
        yield Unchecked("The vocabulary map: a config gives no vocab_size.")
    elif d2t is None:
        if size < min(full, head.vocab_size or full):
            yield _problem(
                f"The head drafts from {size:,} of {full:,} tokens, but has no d2t vocabulary map. "
                "vLLM then takes its ids for the target's, with no error."
            )
    elif d2t.shape != (size,):
        yield _problem(f"d2t is {list(d2t.shape)}, but the head's vocabulary has {size:,} tokens.")
    else:
        try:
            offsets, mask = read_integers(head, d2t), read_integers(head, t2d) if t2d else None
        except UnreadableError as error:
            yield Unchecked(f"The values of the vocabulary map: {error}.")
            return
        marked = None if mask is None else [id_ for id_, flag in enumerate(mask) if flag]
        unfilled = size < full and not any(offsets) and not marked
        if unfilled and is_blank(target):
            yield Unchecked(
                "The values of the vocabulary map: they are all zeros, like the target's weights."
            )
        elif unfilled and marked is None:
            message = "d2t is all zeros, which is right only if the head drafts from the target's lowest ids."
            yield Problem("vocabulary_map", "warning", message, _REBUILD)
        else:
            # A head that drafts from the whole vocabulary may leave t2d empty.
            yield _check_offsets(offsets, marked if size < full or marked else None, full)


def _check_offsets(offsets: list[int], marked: list[int] | None, full: int) -> Remark:
    ids = [index + offset for index, offset in enumerate(offsets)]
    wrong = why_invalid("d2t", ids, full)
    if not wrong and marked is not None and sorted(ids) != marked:
        wrong = f"d2t and t2d disagree about {len(set(ids) ^ set(marked)):,} target ids."
    if not wrong:
        agreeing = "" if marked is None else ", those that t2d marks"
        return Checked(f"d2t maps {len(ids):,} draft ids to distinct target ids{agreeing}.")
    if sorted(offsets) == marked or (marked is None and not why_invalid("d2t", offsets, full)):
        return _problem(f"{wrong} It seems to hold ids, not offsets.", "Subtract i from each d2t[i].")
    return _problem(wrong)


def why_invalid(name: str, ids: list[int], full: int) -> str | None:
    if outside := [id_ for id_ in ids if not 0 <= id_ < full]:
        return f"{name} leads outside the target's vocabulary of {full:,}, for example to id {outside[0]:,}."
    if repeats := len(ids) - len(set(ids)):
        return f"{name} leads to the same target id more than once ({repeats:,} times)."
    return None


def read_integers(model: ModelFiles, tensor: Tensor) -> list[int]:
    if not tensor.has_data:
        raise UnreadableError("its file has a header and no weights")
    if tensor.dtype not in _FORMATS or len(tensor.shape) != 1 or not 0 < tensor.shape[0] <= _MOST_ENTRIES:
        raise UnreadableError(f"it is {tensor.dtype} {list(tensor.shape)}, not a short list of integers")
    data, _ = model.files.read_range(tensor.file, tensor.start, tensor.end - tensor.start)
    return list(struct.unpack(f"<{tensor.shape[0]}{_FORMATS[tensor.dtype]}", data))


def _find(tensors: Tensors, names: str) -> Tensor | None:
    return next(
        (tensor for name, tensor in tensors.items() if re.fullmatch(rf"(.*\.)?({names})", name)), None
    )


def _problem(message: str, advice: str = _REBUILD) -> Problem:
    return Problem("vocabulary_map", "error", message, advice)

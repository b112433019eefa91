"""Whether a Medusa checkpoint has a head for each draft position, of the target's sizes."""

import re

from specparity.doctor.files import UnreadableError
from specparity.doctor.model import ModelFiles
from specparity.doctor.modules import check_shapes, modules_of
from specparity.doctor.remarks import Checked, Problem, Remarks, Unchecked
from specparity.doctor.vocabulary_map import read_integers, why_invalid
from specparity.doctor.zeros import check_values
from specparity.reporting.wording import counted

# vLLM's names, and then those of the original Medusa code.
_BLOCK = re.compile(r"(?:medusa_heads?\.)?(?:blocks\.(\d+)\.layers\.\d+|(\d+)\.\d+\.linear)")
_OUTPUT = re.compile(r"(?:medusa_heads?\.)?(?:lm_heads\.(\d+)|(\d+)\.\d+|lm_head)")


def check_medusa(target: ModelFiles, medusa: ModelFiles, k: int | None) -> Remarks:
    if medusa.tensors is None:
        yield Unchecked("The Medusa heads' shapes: their tensors could not be read.", decisive=True)
        if (declared := medusa.number("medusa_num_heads", "num_heads")) is not None:
            yield from _check_count(medusa, declared, k)
        return
    modules = modules_of(medusa.tensors)
    blocks, outputs = (
        {
            module: found[1] or found[2]
            for name, module in modules.items()
            if (found := pattern.fullmatch(name))
        }
        for pattern in (_BLOCK, _OUTPUT)
    )
    shared = medusa.settings.get("original_lm_head") or None in outputs.values()
    heads = set(blocks.values()) if shared else set(outputs.values()) & set((blocks or outputs).values())
    yield from _check_count(medusa, len(heads), k)
    rows = None if "token_map" in medusa.tensors else target.vocab_size
    wanted = [(block, (target.width, target.width)) for block in blocks]
    wanted += [(output, (rows, target.width)) for output in outputs]
    basis = f"the target's hidden size is {target.width}, and its vocab_size {target.vocab_size}"
    if heads:
        yield from list(check_shapes("head_width", wanted, basis)) or [Checked(f"Their shapes fit: {basis}.")]
    if (token_map := medusa.tensors.get("token_map")) and target.vocab_size:
        try:
            if wrong := why_invalid("token_map", read_integers(medusa, token_map), target.vocab_size):
                yield Problem(
                    "vocabulary_map", "error", wrong, "Build the map again, from this target's ids."
                )
        except UnreadableError as error:
            yield Unchecked(f"The values of token_map: {error}.")
    yield from check_values(target, medusa, outputs)


def _check_count(medusa: ModelFiles, heads: int, k: int | None) -> Remarks:
    has = f"{medusa.name} has {counted(heads, 'Medusa head')}"
    if not heads:
        yield Problem("head_missing", "error", f"{has}.", "Check that this is the heads' folder.")
    elif k and k > heads:
        message = f"{has}, but k is {k}, and each draft position needs a head of its own."
        yield Problem("medusa_heads", "error", message, f"Set k (num_speculative_tokens) to {heads} or less.")
    else:
        yield Checked(f"{has}, enough for k up to {heads}.")

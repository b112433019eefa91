"""Whether a DFlash head, or a DSpark head built on one, fits its target. Both draft a block in one pass."""

from typing import Any

from specparity.doctor.eagle import check_tensors, check_width
from specparity.doctor.model import ModelFiles, is_size, items, section
from specparity.doctor.remarks import Checked, Problem, Remarks, Unchecked

_OTHER_TARGET = "Use the head that was trained for this target."


def check_dflash(target: ModelFiles, head: ModelFiles, k: int | None) -> Remarks:
    settings = (
        head.settings | section(head.settings, "eagle_config") | section(head.settings, "dflash_config")
    )
    reads, ids = head.number("target_hidden_size", "hidden_size"), _layer_ids(settings)
    yield check_width(target, reads, "target_hidden_size")
    uses_layers = settings.get("use_aux_hidden_state") is not False
    if uses_layers:
        yield from _check_layers(target, ids, settings.get("num_target_layers"))
    yield from _check_block(target, head, settings, k)
    # Given no ids, engines take as many of the target's layers as the head has of its own.
    yield from check_tensors(
        target, head, (len(ids) or head.depth or 0) if uses_layers else 0, reads, "dflash"
    )


def _layer_ids(settings: dict[str, Any]) -> list[Any]:
    """Counted from 0, each naming a layer's output. The speculators format names the next layer's input."""
    inputs = items(settings, "eagle_aux_hidden_state_layer_ids") or items(
        settings, "aux_hidden_state_layer_ids"
    )
    outputs = items(settings, "dspark_target_layer_ids") or items(settings, "target_layer_ids")
    return [id_ - 1 if type(id_) is int else id_ for id_ in inputs] or outputs


def _check_layers(target: ModelFiles, ids: list[Any], trained_depth: object) -> Remarks:
    depth, kind = target.depth, "auxiliary_states"
    if not depth:
        yield Unchecked("The layers that the head reads: the target's config gives no number of layers.")
    elif not all(type(id_) is int and -1 <= id_ < depth for id_ in ids):
        message = (
            f"The head reads the target's layers {ids}, but the target has only layers 0 to {depth - 1}."
        )
        yield Problem(kind, "error", message, _OTHER_TARGET)
    elif len(set(ids)) < len(ids):
        message = f"The head's target_layer_ids, {ids}, name a layer twice, and engines capture it only once."
        yield Problem(kind, "error", message, "Restore the config.json that the head was saved with.")
    # Some DSpark configs use this key for the number of ids.
    elif is_size(trained_depth) and trained_depth not in (depth, len(ids)):
        message = f"The head was trained on a target with {trained_depth} layers, and this one has {depth}."
        yield Problem(kind, "error", message, _OTHER_TARGET)
    elif ids:
        yield Checked(f"The head reads layers {ids} of the target's {depth}.")
    else:
        message = "The head's config names no target layers, so each engine picks its own."
        yield Problem(
            kind, "warning", message, "Set dflash_config.target_layer_ids to those it was trained on."
        )


def _check_block(target: ModelFiles, head: ModelFiles, settings: dict[str, Any], k: int | None) -> Remarks:
    mask, block = settings.get("mask_token_id"), settings.get("block_size")
    rows = max(target.vocab_size or 0, head.vocab_size or 0)
    if type(mask) is int and rows and not 0 <= mask < rows:
        message = f"The head's mask_token_id is {mask:,}, outside the vocabulary of {rows:,} tokens."
        yield Problem("mask_token", "error", message, _OTHER_TARGET)
    if type(block) is int and k and k > block:
        message = f"k is {k}, but the head was trained on blocks of {block}, so the later drafts are poor."
        yield Problem(
            "block_size", "warning", message, f"Set k (num_speculative_tokens) to {block - 1} or less."
        )

"""Whether the drafter reaches as far as the target is served, and counts positions alike."""

from typing import Any

from specparity.cases.limits import LARGEST_INTEGER
from specparity.doctor.model import ModelFiles, is_size, section
from specparity.doctor.remarks import Checked, Problem, Remarks, Unchecked

_LENGTHS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


def check_context(target: ModelFiles, drafter: ModelFiles, limits: list[Any]) -> Remarks:
    """`limits` are the values of max_model_len, in the engine's options and in the spec."""
    served = min((limit for limit in limits if type(limit) is int and limit > 0), default=_reach(target))
    reach = _reach(drafter)
    if not served or not reach:
        yield Unchecked("The drafter's context: a config gives no max_position_embeddings.")
    elif reach >= served:
        yield Checked(f"The drafter's context of {reach:,} tokens covers the target's {served:,}.")
    else:
        yield Problem(
            "short_context",
            "warning",
            f"The drafter's context is {reach:,} tokens, shorter than the target's {served:,}. Beyond it, "
            "an engine may stop drafting, draft badly, or index out of bounds.",
            f"Serve at most {reach:,} tokens (max_model_len), or first test it on longer cases.",
        )


def check_rope(target: ModelFiles, head: ModelFiles) -> Remarks:
    ours, theirs = _rope(target), _rope(head)
    keys = ("rope_theta", "rope_type", "factor", "partial_rotary_factor")
    differences = [
        f"{key} is {theirs[key]}, not {ours[key]}"
        for key in keys
        if None not in (ours.get(key), theirs.get(key)) and ours[key] != theirs[key]
    ]
    if differences:
        message = f"The head's RoPE differs from the target's: {'; '.join(differences)}."
        yield Problem("rope", "note", message, "That is fine if it was trained so. If not, fix its config.")


def _rope(model: ModelFiles) -> dict[str, Any]:
    """From the keys of transformers 4 and 5."""
    rope = (
        model.settings | section(model.settings, "rope_scaling") | section(model.settings, "rope_parameters")
    )
    return rope | {"rope_type": rope.get("rope_type") or rope.get("type") or "default"}


def _reach(model: ModelFiles) -> int | None:
    rope, length = _rope(model), model.number(*_LENGTHS)
    factor, original = rope.get("factor"), rope.get("original_max_position_embeddings")
    if rope["rope_type"] == "yarn" and is_size(original):
        length = original
    stretches = rope["rope_type"] in ("yarn", "linear", "dynamic")
    if length and stretches and isinstance(factor, int | float) and 0 < factor <= LARGEST_INTEGER:
        return int(length * factor)
    return length

"""Whether a checkpoint holds the whole of its multi-token prediction head."""

import re
from collections.abc import Iterable

from specparity.doctor.model import ModelFiles
from specparity.doctor.modules import Module, Modules, check_shapes, leaves, modules_of
from specparity.doctor.mtp_layouts import (
    JOINERS,
    Layout,
    declared_layers,
    is_in_head,
    layer_index,
    layout_of,
    trunk_depth,
    usual_name,
)
from specparity.doctor.quantisation import check_quantisation
from specparity.doctor.remarks import Checked, Problem, Remark, Remarks, Unchecked
from specparity.doctor.weights import INDEX, Tensors, read_headers
from specparity.doctor.zeros import check_values
from specparity.reporting.wording import counted, listed

_MISSING = "mtp_missing"
_RESTORE = (
    f"Quantisers and fine-tuning drop them. Copy them from the original checkpoint, list them in {INDEX}, "
    "and exempt them from quantisation; or serve without MTP."
)
# What the head's layer has if the model's last layer has it. Other parts differ between the two by design.
_LAYER_PART = re.compile(r"([qkvo]|q_[ab]|kv_b|gate|up|down)_proj|kv_a_proj_with_mqa|input_layernorm")
# Several times the deepest published head. It keeps an absurd config from costing hours.
_MOST_LAYERS = 64


def has_mtp(model: ModelFiles) -> bool:
    """By its config, or else by its family."""
    declared, layout = declared_layers(model), layout_of(model)
    return bool(layout and layout.implied) if declared is None else declared > 0


def check_mtp(target: ModelFiles, owner: ModelFiles, *, asked_for: bool) -> Remarks:
    """`owner` holds the head, and is usually the target itself."""
    if owner.tensors is None:
        yield Unchecked("The MTP head: its tensors could not be read.", decisive=True)
        return
    depth, layout = trunk_depth(owner), layout_of(owner)
    tensors = {name: tensor for name, tensor in owner.tensors.items() if is_in_head(name, depth)}
    if not tensors:
        yield _absent(owner, owner.tensors, asked_for=asked_for)
        return
    head = {usual_name(name): module for name, module in modules_of(tensors).items()}
    if not has_mtp(owner) and (layout or declared_layers(owner) is not None):
        message = f"{owner.name} holds MTP tensors, but its config declares no MTP layer."
        advice = "Restore num_nextn_predict_layers or mtp_num_hidden_layers from the original config.json."
        yield Problem("mtp_undeclared", "error", message, advice)
    if layout and depth is not None:
        places = [{"i": i, "n": depth + i} for i in range(min(declared_layers(owner) or 1, _MOST_LAYERS))]
        yield _check_complete(owner, layout, head, places)
        names = dict.fromkeys(layout.name(layout.joiner).format(**place) for place in places)
        joiners = [head[name] for name in names if name in head]
    else:
        joiners = [module for module in head.values() if module.leaf in JOINERS]
        yield Checked(f"It holds {counted(len(tensors), 'tensor')} where an MTP head would be.")
        message = "Whether the MTP head is complete: specparity does not know this model family's layout."
        yield Unchecked(message, decisive=not joiners)
    width = target.width
    if layout and width:
        wanted = [(joiner, (width, 2 * width)) for joiner in joiners]
        yield from check_shapes("head_width", wanted, f"the target's hidden size is {width}")
    yield from _check_precision(owner, layout, head, joiners)
    yield from check_values(target, owner, joiners)


def _absent(owner: ModelFiles, tensors: Tensors, *, asked_for: bool) -> Remark:
    loaded = {tensor.file for tensor in tensors.values()}
    spare = [file for file in owner.files.listing() if file.endswith(".safetensors") and file not in loaded]
    for file, header in read_headers(owner.files, spare).items():
        if any(is_in_head(name, owner.depth) for name in header):
            message = f"The MTP tensors are in {file}, which {INDEX} does not name, so engines skip them."
            return Problem(_MISSING, "error", message, "Add each of its tensors to the index's weight_map.")
    if declared := declared_layers(owner):
        message = f"{owner.name} declares {counted(declared, 'MTP layer')}, but holds no MTP tensors."
        return Problem(_MISSING, "error", message, _RESTORE)
    if has_mtp(owner):
        message = f"{owner.name} is of a family that has an MTP head, but holds no MTP tensors."
        return Problem(_MISSING, "error" if asked_for else "warning", message, _RESTORE)
    message = f"{owner.name} declares no MTP head, and holds no MTP tensors."
    return Problem(_MISSING, "error", message, "Use a checkpoint that has one, or another method.")


def _check_complete(owner: ModelFiles, layout: Layout, head: Modules, places: list[dict[str, int]]) -> Remark:
    last = places[0]["n"] - 1
    trunk = modules_of({name: t for name, t in (owner.tensors or {}).items() if layer_index(name) == last})
    missing: list[str] = []
    for place in places:
        own = [layout.name(part).format(**place) for part in (layout.joiner, *layout.norms)]
        missing += [f"{name}.weight" for name in own if name not in head]
        prefix = layout.layer.format(**place)
        layer = [module for name, module in head.items() if name.startswith(prefix) and name not in own]
        missing += [prefix + part for part in _lost_parts(layer, trunk, has_experts=layout.has_experts)]
    if missing:
        message = f"The MTP head of {owner.name} lacks {listed(list(dict.fromkeys(missing)))}."
        return Problem(_MISSING, "error", message, _RESTORE)
    return Checked(
        f"The MTP head is complete: {counted(len(places), 'layer')}, {counted(len(head), 'module')}."
    )


def _lost_parts(layer: list[Module], trunk: Modules, *, has_experts: bool) -> list[str]:
    if not any(_LAYER_PART.fullmatch(leaf) for leaf in leaves(layer)):
        return ["*"]
    lost = [
        f"*{leaf}" for leaf in sorted(leaves(trunk.values()) - leaves(layer)) if _LAYER_PART.fullmatch(leaf)
    ]
    ours, theirs = (_experts(modules) for modules in (layer, trunk.values()))
    if has_experts and theirs and not ours:
        return [*lost, "*experts.*"]
    # One side may stack its experts in one tensor while the other numbers them.
    numbered = has_experts and all(name[0].isdigit() for name in ours | theirs)
    return [*lost, *(f"*experts.{name}" for name in sorted(theirs - ours) if numbered)]


def _experts(modules: Iterable[Module]) -> set[str]:
    return {name for module in modules if (name := module.name.partition(".experts.")[2])}


def _check_precision(
    owner: ModelFiles, layout: Layout | None, head: Modules, joiners: list[Module]
) -> Remarks:
    plain = joiners if layout is None or layout.plain_joiner else []
    if layout and (quantised := [joiner.name for joiner in plain if joiner.quantised]):
        message = (
            f"{listed(quantised)} is stored quantised, but vLLM builds it in full precision in this family."
        )
        yield Problem("head_quantisation", "error", message, "Restore it from the unquantised checkpoint.")
    yield from check_quantisation(owner, [module for module in head.values() if module not in plain])

"""Whether an EAGLE or EAGLE-3 head has the tensors and the widths that its target calls for."""

import re

from specparity.doctor.auxiliary import check_auxiliary_states, state_count
from specparity.doctor.model import ModelFiles
from specparity.doctor.modules import Module, check_shapes, leaves, modules_of
from specparity.doctor.quantisation import check_quantisation
from specparity.doctor.remarks import Checked, Problem, Remark, Remarks, Unchecked
from specparity.doctor.vocabulary_map import check_offsets
from specparity.doctor.zeros import check_values
from specparity.reporting.wording import listed

_WIDTH = "head_width"
_JOINER = re.compile(r"(model\.)?(fc|fusion_fc|eagle_linear)")
_FIRST_LAYER = re.compile(r"(model\.)?(midlayer|layers\.0|transformer)\.")
_ATTENTION_INPUTS = ("q_proj", "k_proj", "v_proj")
_LLAMA_LAYER = {*_ATTENTION_INPUTS, "o_proj", "gate_proj", "up_proj", "down_proj"}


def check_width(target: ModelFiles, reads: int | None, key: str | None = None) -> Remark:
    """`key` is the one in the head's config that may declare another width than its own."""
    if not (reads and target.width):
        return Unchecked("The head's width: a config gives no hidden_size.", decisive=True)
    if reads == target.width:
        return Checked(f"The head reads hidden states of the target's width, {reads}.")
    return Problem(
        _WIDTH,
        "error",
        f"The head reads hidden states of width {reads}, but the target's hidden size is {target.width}.",
        "Use a head that was trained for this target."
        + (f" If this one was, set {key} in its config.json." if key else ""),
    )


def check_eagle(target: ModelFiles, head: ModelFiles, *, third: bool) -> Remarks:
    """`third` is for EAGLE-3."""
    reads = head.number("target_hidden_size", "hidden_size") if third else head.width
    yield check_width(target, reads, "target_hidden_size" if third else None)
    if third:
        yield from check_auxiliary_states(target, head)
    # EAGLE joins the last hidden state to the token's embedding.
    yield from check_tensors(
        target, head, state_count(head) if third else 2, reads, "eagle3" if third else "eagle"
    )


def check_tensors(
    target: ModelFiles, head: ModelFiles, inputs: int, reads: int | None, method: str
) -> Remarks:
    """For a head whose fc joins `inputs` vectors of width `reads`. With 0 inputs it needs no fc."""
    if head.tensors is None:
        yield Unchecked("The head's shapes and vocabulary map: its tensors could not be read.", decisive=True)
        return
    modules = list(modules_of(head.tensors).values())
    joiners = [module for module in modules if inputs and _JOINER.fullmatch(module.name)]
    layer = [module for module in modules if _FIRST_LAYER.match(module.name)]
    wanted = [(joiner, (head.width, reads and inputs * reads)) for joiner in joiners]
    if method == "eagle3" and head.width:
        wanted += [
            (module, (None, 2 * head.width)) for module in layer if leaves([module]) & {*_ATTENTION_INPUTS}
        ]
    problems = [
        *_check_present(target, head, modules, layer, lacks_joiner=bool(inputs and not joiners)),
        *check_shapes(_WIDTH, wanted, f"the config calls for {inputs or 1} hidden states of width {reads}"),
    ]
    yield from problems or [Checked("The head has its tensors, in the shapes that its config calls for.")]
    if method != "eagle":
        yield from check_offsets(target, head, head.tensors)
    yield from check_quantisation(head, modules)
    yield from check_values(target, head, [*joiners, *(m for m in modules if m.leaf == "lm_head")])


def _check_present(
    target: ModelFiles, head: ModelFiles, modules: list[Module], layer: list[Module], *, lacks_joiner: bool
) -> Remarks:
    missing = ["fc.weight"] if lacks_joiner else []
    if not layer:
        missing.append("a decoder layer (midlayer.* or layers.0.*)")
    elif head.settings.get("model_type") == "llama":
        missing += [f"its layer's {leaf}" for leaf in sorted(_LLAMA_LAYER - leaves(layer))]
    # Engines lend a head the target's embedding and output head, which must then fit.
    narrower = None not in (head.width, target.width) and head.width != target.width
    reduced = head.number("draft_vocab_size") not in (None, head.vocab_size, target.vocab_size)
    own_width = narrower and head.number("target_hidden_size") == target.width
    needed = {"embed_tokens": own_width, "lm_head": own_width or reduced}
    missing += [f"{leaf}.weight" for leaf in needed if needed[leaf] and leaf not in leaves(modules)]
    if missing:
        advice = "Check that this is the head's folder and the right method, or export the head again."
        yield Problem("head_missing", "error", f"{head.name} lacks {listed(missing)}.", advice)

"""Whether an assistant drafter, such as Gemma 4's, fits its target: it is an MTP head in its own folder."""

from specparity.doctor.eagle import check_width
from specparity.doctor.model import ModelFiles
from specparity.doctor.modules import check_shapes, leaves, modules_of
from specparity.doctor.quantisation import check_quantisation
from specparity.doctor.remarks import Checked, Problem, Remarks, Unchecked
from specparity.doctor.zeros import check_values
from specparity.reporting.wording import listed

_WIDTH_KEY = "backbone_hidden_size"
# It attends to the target's KV cache, so it has no k_proj or v_proj.
_PARTS = ("pre_projection", "post_projection", "embed_tokens", "q_proj", "o_proj")


def is_assistant(model: ModelFiles) -> bool:
    return _WIDTH_KEY in model.settings or "gemma4_assistant" in model.family.replace("_unified", "")


def check_assistant(target: ModelFiles, head: ModelFiles) -> Remarks:
    reads = head.number(_WIDTH_KEY, "hidden_size")
    yield check_width(target, reads)
    if head.tensors is None:
        yield Unchecked("The assistant's shapes: its tensors could not be read.", decisive=True)
        return
    modules = modules_of(head.tensors).values()
    shapes = {"pre_projection": (head.width, reads and 2 * reads), "post_projection": (reads, head.width)}
    wanted = [(module, shapes[module.leaf]) for module in modules if module.leaf in shapes]
    problems = list(check_shapes("head_width", wanted, f"its {_WIDTH_KEY} is {reads}"))
    if missing := [f"{part}.weight" for part in _PARTS if part not in leaves(modules)]:
        advice = "Download or export the assistant again."
        problems.append(Problem("head_missing", "error", f"{head.name} lacks {listed(missing)}.", advice))
    yield from problems or [
        Checked("The assistant has its tensors, in the shapes that its config calls for.")
    ]
    yield from check_quantisation(head, modules)
    yield from check_values(target, head, [module for module, _ in wanted])

"""Signs that a target's hidden states are rotated, as QuaRot and SpinQuant leave them."""

from specparity.doctor.model import ModelFiles, items, section
from specparity.doctor.remarks import Checked, Problem, Remarks
from specparity.doctor.schemes import MODELSLIM_FILE
from specparity.doctor.weights import Tensors, read_headers

_ADVICE = (
    "To find out, run `specparity compare` on this setup with --against model=UNROTATED_MODEL. "
    "If acceptance fell, rotate the head to match, exactly once: vllm-ascend does so as it loads an EAGLE-3 "
    "head, and so needs the original."
)
_ONE = {"BF16": b"\x80\x3f", "F16": b"\0\x3c", "F32": b"\0\0\x80\x3f"}


def check_rotation(target: ModelFiles, *, own_head: bool) -> Remarks:
    """For a drafter that reads hidden states. `own_head` is for one in the target's own checkpoint."""
    description = target.files.read_json(MODELSLIM_FILE)
    file = section(description, "optional", "quarot", "rotation_map").get("global_rotation")
    if file:
        header = read_headers(target.files, [str(file)]).get(str(file), {})
        yield from _check_matrix(target, header, "global_rotation", str(file))
    if own_head and description.get("is_rot_used") and target.tensors is not None:
        yield from _check_matrix(target, target.tensors, "rot.weight", "its weights")
    elif sign := MODELSLIM_FILE if file or description.get("is_rot_used") else _sign_in_config(target):
        message = (
            f"The target's hidden states are rotated, says {sign}. A head that was trained on unrotated "
            "states loses acceptance with no error, and files cannot show whether this one was rotated too."
        )
        yield Problem("rotated_target", "warning", message, _ADVICE)
    elif _has_folded_norm(target):
        message = "The target's final norm is all ones, as in a model that was rotated or never trained."
        yield Problem("rotated_target", "note", message, _ADVICE)
    else:
        yield Checked("The target shows no sign of a QuaRot or SpinQuant rotation, which a head must match.")


def _check_matrix(target: ModelFiles, tensors: Tensors, name: str, place: str) -> Remarks:
    shapes = [tensor.shape for key, tensor in tensors.items() if f".{key}".endswith(f".{name}")]
    if shapes and (target.width is None or set(shapes) == {(target.width, target.width)}):
        yield Checked(f"The target's rotation, {name}, is in {place}.")
    else:
        message = f"The target is said to be rotated, but has no {name} of {[target.width] * 2} in {place}."
        yield Problem("rotation_missing", "error", message, "Copy it from the quantiser's output.")


def _sign_in_config(target: ModelFiles) -> str | None:
    """Transforms that undo themselves within a layer, such as QuIP's, leave the hidden states alone."""
    config = section(target.settings, "quantization_config")
    groups = section(config, "transform_config", "config_groups")
    if "R1" in groups or any("embed" in str(section(groups, name).get("apply")) for name in groups):
        return "its transform_config"
    for algorithm in items(config, "algo_config"):
        match algorithm:
            case {"name": "quarot" | "rotation"} if algorithm.get("r1", True):
                return "its algo_config"
    return None


def _has_folded_norm(target: ModelFiles) -> bool:
    """A rotation commutes with RMSNorm only once the norm's weights are folded into the next matrix."""
    norm = (target.tensors or {}).get("model.norm.weight")
    if norm is None or not norm.has_data or norm.dtype not in _ONE or norm.shape != (target.width,):
        return False
    if not target.files.on_disk(norm.file):
        return False
    data, _ = target.files.read_range(norm.file, norm.start, norm.end - norm.start)
    return data == _ONE[norm.dtype] * norm.shape[0]

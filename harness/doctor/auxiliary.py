"""Which of the target's hidden states an EAGLE-3 head is given. Engines look for that in different places."""

from typing import Any

from specparity.doctor.model import ModelFiles, items, section
from specparity.doctor.remarks import Checked, Problem, Remarks, Severity, Unchecked

_KEY = "eagle_aux_hidden_state_layer_ids"
_USUAL_COUNT = 3


def state_count(head: ModelFiles) -> int:
    """0 for a head that takes the last hidden state alone."""
    if section(head.settings, "eagle_config").get("use_aux_hidden_state", True) is False:
        return 0
    outer, inner = _layer_ids(head)
    return head.number("num_aux_hidden_states") or len(inner or outer) or _USUAL_COUNT


def check_auxiliary_states(target: ModelFiles, head: ModelFiles) -> Remarks:
    count, depth = state_count(head), target.depth
    outer, inner = _layer_ids(head)
    ids = outer or inner
    if not count:
        yield _problem(
            "warning",
            "The head sets use_aux_hidden_state to false, so it takes only the target's last hidden state. "
            "A model runner that ignores this key feeds it the wrong states, with no error.",
            "Measure its acceptance under each runner or release that you use, with `specparity compare`.",
        )
    elif not depth:
        yield Unchecked("The auxiliary hidden states: the target's config gives no number of layers.")
    elif wrong := _wrong_ids(outer, inner, count, depth):
        yield _problem(
            "error", wrong, f"Set {_KEY} to the layers that the head was trained on, in this target."
        )
    else:
        default = [2, depth // 2, depth - 3]
        origin = "as its config says" if ids else "by default"
        yield Checked(f"The head takes the hidden states of layers {ids or default} of {depth}, {origin}.")
        yield from _check_agreement(head, outer, inner, default)


def _layer_ids(head: ModelFiles) -> tuple[list[Any], list[Any]]:
    """Those that vLLM reads first, and those that SGLang reads."""
    nested = section(head.settings, "eagle_config")
    return items(head.settings, _KEY) or items(nested, "layer_ids"), items(nested, _KEY)


def _wrong_ids(outer: list[Any], inner: list[Any], count: int, depth: int) -> str | None:
    for ids in (outer, inner):
        # In vLLM an id names a layer's input, and `depth` the last layer's output.
        if not all(type(id_) is int and 0 <= id_ <= depth for id_ in ids):
            return (
                f"The head asks for the auxiliary hidden states of layers {ids}, but the target has {depth}."
            )
        if len(set(ids)) < len(ids):
            return f"The head's auxiliary layers {ids} repeat one, which is captured only once."
    given = len(outer or inner) or _USUAL_COUNT
    return (
        f"The head needs {count} auxiliary hidden states, but its config gives it {given}."
        if given != count
        else None
    )


def _check_agreement(head: ModelFiles, outer: list[int], inner: list[int], default: list[int]) -> Remarks:
    ids, usable = outer or inner, default == sorted(set(default))
    advice = f"Give {_KEY} both at the top of the config, for vLLM, and in eagle_config, where SGLang adds 1."
    if not ids and not usable:
        message = f"The target has so few layers that the default auxiliary ones, {default}, are unusable."
        yield _problem("note", message, advice)
    elif outer and inner and not _same_layers(outer, inner):
        yield _problem(
            "warning", f"The config names two sets of auxiliary layers: {outer} and {inner}.", advice
        )
    elif len(outer) not in (0, _USUAL_COUNT) and not inner and not head.number("num_aux_hidden_states"):
        message = f"The head names {len(outer)} auxiliary layers, but vLLM 0.32 sizes fc for {_USUAL_COUNT}."
        yield _problem("warning", message, f"Set num_aux_hidden_states to {len(outer)} in its config.")
    elif bool(outer) != bool(inner) and usable and not _same_layers(default, ids):
        reader = "SGLang" if outer else "vLLM's V2 model runner"
        message = f"The auxiliary layers {ids} are given where {reader} does not look, so it takes {default}."
        # The speculators format is vLLM's, and has only the one place.
        yield _problem("note" if "speculators_config" in head.config else "warning", message, advice)


def _same_layers(as_vllm_counts: list[int], ids: list[int]) -> bool:
    return sorted(as_vllm_counts) in (sorted(ids), sorted(id_ + 1 for id_ in ids))


def _problem(severity: Severity, message: str, advice: str) -> Problem:
    return Problem("auxiliary_states", severity, message, advice)

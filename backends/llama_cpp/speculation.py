"""Turns a spec into the options that switch llama-server's speculation on."""

from typing import Any

from ..errors import RefusedError, UsageError, reject_misspelt_method
from ..values import DEFAULT_K, Spec
from . import settings
from .model_file import ModelFile
from .program import NAME, Program

METHODS = ("ngram", "draft", "mtp")
_TYPES = {"ngram": "ngram-simple", "draft": "draft-simple"}
_DRAFTER = "spec_draft_model"


def speculation_options(spec: Spec) -> dict[str, Any]:
    """Without the drafter. A method under llama.cpp's own name gets no defaults of ours."""
    options = {key.lstrip("-").replace("-", "_"): value for key, value in spec.options.items()}
    if spec.method is None:
        return options if spec.k is None else {"spec_draft_n_max": spec.k} | options
    method = spec.method.replace("_", "-")
    native = method.startswith(("ngram-", "draft-"))
    kind = method if native else _TYPES.get(method, f"draft-{method}")
    ours: dict[str, Any] = {"spec_type": kind}
    if k := spec.k or (None if native else DEFAULT_K):
        ours[length_option(kind)] = k
        if method == "ngram":
            # llama.cpp's own default is a match of 12 tokens, which short outputs seldom have.
            ours["spec_ngram_simple_size_n"] = 1
        elif not native:
            # So that k means k, however unsure the drafter is.
            ours["spec_draft_p_min"] = 0
    return ours | options


def checked_options(spec: Spec, program: Program) -> dict[str, Any]:
    """With the drafter. Raises UsageError for a mistake."""
    options = speculation_options(spec)
    settings.require("spec_draft_n_max", 1, program)
    if spec.method is not None:
        reject_misspelt_method(spec.method.replace("_", "-"), (*METHODS, *_known_types(program)))
    if spec.method == "draft" and spec.model is None:
        raise UsageError(
            "The draft method needs a drafter: draft:model=FILE.gguf, "
            "or draft:error_rate=0.3 for a noisy copy of the target."
        )
    if spec.model is not None:
        options[_DRAFTER] = str(ModelFile(spec.model).path)
    for key, value in options.items():
        names = " ".join(program.flags[settings.check_option(key, value, program)].names)
        if not any(word in names for word in ("-spec-", "-draft", "-lookup-")):
            raise UsageError(f"{key} is not part of speculation. Give it to both sides: --engine {key}=...")
    return options


def refuse_unknown_types(options: settings.Options, program: Program) -> None:
    known = _known_types(program)
    for kind in str(options.get("spec_type", "none")).split(","):
        if kind not in known:
            raise RefusedError(f"{NAME} {program.version} has no {kind}. It has {', '.join(known[1:])}.")


def _known_types(program: Program) -> list[str]:
    settings.require("spec_type", "", program)
    return (program.flags["--spec-type"].value or "").strip("[]{}").replace("|", ",").split(",")


def length_option(kind: str) -> str:
    if kind == "ngram-mod":
        return "spec_ngram_mod_n_max"
    if kind.startswith(("ngram-simple", "ngram-map")):
        return f"spec_{kind.replace('-', '_')}_size_m"
    return "spec_draft_n_max"

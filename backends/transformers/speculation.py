"""Turns a spec into the arguments that only the speculative side gives `generate`."""

from collections.abc import Mapping
from typing import Any

from ..checkpoint import HUB_OPTIONS, Checkpoint
from ..errors import RefusedError, UsageError, reject_misspelt_method
from ..values import DEFAULT_K, Spec
from . import arguments, loading
from .standalone import Assisted, generate_keys

# Each method with the `generate` option that a release must have to offer it.
_OPTION_OF_METHOD = {
    "ngram": "prompt_lookup_num_tokens",
    "draft": "assistant_model",
    "early_exit": "assistant_early_exit",
    "mtp": "use_mtp",
    "dflash": "speculation_type",
}
METHODS = tuple(_OPTION_OF_METHOD)
_NEED_A_MODEL = ("draft", "dflash")
# `generate` reads these from the drafting model's own config, and ignores them as arguments.
_DRAFTER_SETTINGS = (
    "num_assistant_tokens",
    "num_assistant_tokens_schedule",
    "assistant_confidence_threshold",
    "assistant_lookbehind",
    "target_lookbehind",
)


def method_of(spec: Spec) -> str | None:
    """The spec's method, which native options may imply."""
    if spec.method is not None:
        return spec.method
    if "speculation_type" in spec.options:
        return str(spec.options["speculation_type"])
    implied = [method for method, option in _OPTION_OF_METHOD.items() if option in spec.options]
    return implied[0] if implied else "draft" if spec.model else None


def check(spec: Spec, options: arguments.EngineOptions) -> None:
    method = method_of(spec)
    if method is None:
        raise UsageError(f"The spec turns no speculation on. Name a method: {', '.join(METHODS)}.")
    reject_misspelt_method(method, METHODS)
    if method not in METHODS:
        return
    if method in _NEED_A_MODEL and spec.model is None:
        raise UsageError(
            f"The {method} method needs a drafter: {method}:model=NAME_OR_DIR, "
            "or draft:error_rate=0.3 for a noisy copy of the target."
        )
    if method not in _NEED_A_MODEL and spec.model is not None:
        raise UsageError(f"The {method} method takes no model in transformers. Remove it from the spec.")
    if method in ("mtp", "dflash") and spec.k is not None:
        raise UsageError(f"transformers takes the draft length of {method} from the checkpoint. Remove k.")
    arguments.check_options(spec.options, allowed=(_OPTION_OF_METHOD[method], *_DRAFTER_SETTINGS))
    if spec.model is not None:
        Checkpoint(spec.model, drafter_options(options.loading))


def refuse_unknown_method(spec: Spec) -> None:
    import transformers

    known = generate_keys()
    offered = [method for method, option in _OPTION_OF_METHOD.items() if option in known]
    method = method_of(spec) or ""
    if method not in offered:
        raise RefusedError(
            f"transformers {transformers.__version__} has no method {method!r}; it has {', '.join(offered)}."
        )


def plan(spec: Spec) -> dict[str, Any]:
    """As JSON-like data: the arguments of `generate`, and the settings of the model that drafts."""
    method, k = method_of(spec), spec.k or DEFAULT_K
    turned_on = {"ngram": k, "mtp": True, "dflash": "dflash"}
    keywords = {_OPTION_OF_METHOD[method]: turned_on[method]} if method in turned_on else {}
    # The default schedule and threshold cut drafts short, which hides bugs; with these, k means k.
    drafting = {
        "num_assistant_tokens": k,
        "num_assistant_tokens_schedule": "constant",
        "assistant_confidence_threshold": 0,
    }
    for key, value in spec.options.items():
        (drafting if key in _DRAFTER_SETTINGS else keywords)[key] = value
    return {
        "method": method,
        "arguments": keywords,
        "drafting": drafting if method in ("draft", "early_exit") else {},
    }


def drafter_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A revision, a quantisation or a config override describes the target alone."""
    shared = {*HUB_OPTIONS, "trust_remote_code", "attn_implementation"} - {"revision", "subfolder"}
    return {key: value for key, value in options.items() if key in shared}


def turn_on(spec: Spec, engine: Assisted, options: arguments.EngineOptions) -> None:
    drafter, shared = None, drafter_options(options.loading)
    if source := spec.model and Checkpoint(spec.model, shared):
        dtype = str(engine.model.dtype).removeprefix("torch.")
        try:
            drafter, _ = loading.load_model(source, dtype, str(engine.model.device), shared)
        except OSError as error:
            raise UsageError(f"The drafter {spec.model} does not load: {error} Check its files.") from error
    engine.speculate(plan(spec), drafter, lambda: source and source.tokenizer)

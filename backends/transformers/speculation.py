"""Turns a spec into the arguments that only the speculative side gives `generate`."""

from typing import Any

from ..checkpoint import HUB_OPTIONS, Checkpoint
from ..errors import RefusedError, UsageError, reject_misspelt_method
from ..values import DEFAULT_K, Spec
from . import arguments, loading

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
        _drafter_checkpoint(spec.model, options)


def refuse_unknown_method(spec: Spec) -> None:
    import transformers

    known = arguments.generate_keys()
    offered = [method for method, option in _OPTION_OF_METHOD.items() if option in known]
    method = method_of(spec) or ""
    if method not in offered:
        raise RefusedError(
            f"transformers {transformers.__version__} has no method {method!r}; it has {', '.join(offered)}."
        )


def prepare(
    spec: Spec, target: Any, checkpoint: Checkpoint, options: arguments.EngineOptions
) -> dict[str, Any]:
    """Load and set up the drafter, if there is one, and return the arguments."""
    method, k = method_of(spec), spec.k or DEFAULT_K
    keywords: dict[str, Any] = {}
    if method == "ngram":
        keywords["prompt_lookup_num_tokens"] = k
    elif method == "early_exit":
        # A model that was not trained for early exit is right only from its last layers.
        keywords["assistant_early_exit"] = max(target.config.get_text_config().num_hidden_layers - 1, 1)
    elif method == "mtp":
        keywords["use_mtp"] = True
    elif method == "dflash":
        keywords["speculation_type"] = "dflash"
    if spec.model is not None:
        keywords |= _load_drafter(
            spec.model, target, checkpoint, options, shares_vocabulary=method == "dflash"
        )

    # The default schedule and threshold cut drafts short, which hides bugs; with these, k means k.
    settings = {
        "num_assistant_tokens": k,
        "num_assistant_tokens_schedule": "constant",
        "assistant_confidence_threshold": 0,
    }
    for key, value in spec.options.items():
        (settings if key in _DRAFTER_SETTINGS else keywords)[key] = value
    if method in ("draft", "early_exit"):
        for key, value in settings.items():
            setattr(keywords.get("assistant_model", target).generation_config, key, value)
    return keywords


def _drafter_checkpoint(name: str, options: arguments.EngineOptions) -> Checkpoint:
    return Checkpoint(name, _drafter_options(options))


def _drafter_options(options: arguments.EngineOptions) -> dict[str, Any]:
    """A revision, a quantisation or a config override describes the target alone."""
    shared = {*HUB_OPTIONS, "trust_remote_code", "attn_implementation"} - {"revision", "subfolder"}
    return {key: value for key, value in options.loading.items() if key in shared}


def _load_drafter(
    name: str,
    target: Any,
    checkpoint: Checkpoint,
    options: arguments.EngineOptions,
    *,
    shares_vocabulary: bool,
) -> dict[str, Any]:
    source = _drafter_checkpoint(name, options)
    dtype = str(target.dtype).removeprefix("torch.")
    try:
        drafter, _ = loading.load_model(source, dtype, str(target.device), _drafter_options(options))
    except OSError as error:
        raise UsageError(f"The drafter {name} does not load: {error} Check its files.") from error
    keywords = {"assistant_model": drafter}
    # transformers tells tokenizers apart by the configs' sizes, and rejects the arguments otherwise.
    if not shares_vocabulary and _vocabulary_size(drafter) != _vocabulary_size(target):
        keywords |= {"tokenizer": checkpoint.tokenizer, "assistant_tokenizer": source.tokenizer}
    return keywords


def _vocabulary_size(model: Any) -> int:
    return int(model.config.get_text_config().vocab_size)

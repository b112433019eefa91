"""Shrinks a config: an architecture's default one, or a checkpoint's."""

import inspect
from collections.abc import Mapping
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from specparity.backends.errors import UsageError, did_you_mean

from . import exceptions, sizes
from .layers import select_layers
from .names import Recipe, is_location, parse_name
from .positions import position_settings
from .sources import read_config
from .tokenizer import BOS_ID, EOS_ID, PAD_ID, UNK_ID, VOCABULARY_SIZE

#: Attention heads and key-value heads, to be tried in turn: some architectures cannot share or halve them.
HEADS = ((2, 1), (2, 2), (4, 4))
_ALWAYS = {
    "vocab_size": VOCABULARY_SIZE,
    "pad_token_id": PAD_ID,
    "bos_token_id": BOS_ID,
    "eos_token_id": EOS_ID,
    # With tied random embeddings a model mostly repeats its last token.
    "tie_word_embeddings": False,
    "is_decoder": True,
}
_IF_PRESENT = {
    "vocab_size_per_layer_input": VOCABULARY_SIZE,
    "decoder_vocab_size": VOCABULARY_SIZE,
    "unpadded_vocab_size": VOCABULARY_SIZE,
    "output_vocab_size": VOCABULARY_SIZE,
    "decoder_start_token_id": BOS_ID,
    "forced_eos_token_id": None,
    "begin_suppress_tokens": None,
    "use_mamba_kernels": False,
    "is_encoder_decoder": False,
    "causal": True,
}
# These describe a checkpoint's files and not its shape.
_DROPPED = (
    "architectures auto_map custom_pipelines quantization_config compression_config quantization dtype "
    "torch_dtype transformers_version model_type _name_or_path name_or_path attn_implementation "
    "_attn_implementation use_cache transformers_weights"
).split()


def tiny_config(name: str, options: Mapping[str, Any] | None = None) -> Any:
    """The first choice of config for `tiny:NAME`."""
    recipe = parse_name(name)
    return shrunk_config(*original(recipe.source, options or {}), recipe, HEADS[0])


def original(source: str, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The class of a full-size config, and its settings where they are not the defaults."""
    known = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    settings = None if source in known else read_config(source, options)
    architecture = source if settings is None else _architecture(settings)
    if architecture in transformers.CONFIG_MAPPING:
        kind = transformers.CONFIG_MAPPING[architecture]
        given = _shape_only(settings or {})
        # A multimodal model's toy is its language model alone, which engines load without a processor.
        text = getattr(kind(**_shape_only(given)), "text_config", None)
        if text is not None and text.model_type in known:
            kind, given = type(text), given.get("text_config") or ({} if settings is None else text.to_dict())
            architecture = text.model_type
        if architecture in known:
            start = exceptions.STARTING_POINTS.get(architecture, {}) if settings is None else {}
            return kind, _shape_only(given) | start
    advice = (
        "Code that comes with a checkpoint is never run; try a newer release with --python."
        if is_location(source)
        else "After tiny: comes a config's model_type, such as llama or gpt2, a folder, or OWNER/NAME on the hub."
    )
    raise UsageError(
        f"transformers {transformers.__version__} has no causal architecture {architecture!r}."
        f"{did_you_mean(architecture, known)} {advice}"
    )


def shrunk_config(kind: Any, given: Mapping[str, Any], recipe: Recipe, heads: tuple[int, int]) -> Any:
    config = kind(**_shape_only(given))
    full = config.to_dict()
    overrides = _checked(recipe.overrides, config)
    if given.get("num_key_value_heads", 0) == given.get("num_attention_heads"):
        heads = (heads[0], heads[0])
    depth = next((overrides[key] for key in sizes.DEPTH_KEYS if key in overrides), None)
    small = _shrink(config, heads, depth) | _ALWAYS | exceptions.SIZES.get(config.model_type, {})
    width = (full | small | overrides).get("qk_rope_head_dim") or overrides.get("head_dim") or 32
    small |= position_settings(full, recipe.context, recipe.rope, width)
    if "rope_scaling" in overrides:
        small.pop("rope_parameters", None)
    stale = ("rope_scaling",) if "rope_parameters" in small else ()
    kept = {key: value for key, value in given.items() if key not in stale}
    return kind(**_shape_only(kept | small) | overrides)


def _shrink(config: Any, heads: tuple[int, int], depth: int | None) -> dict[str, Any]:
    full = config.to_dict()
    small = select_layers(full, depth)
    small |= sizes.shrink(full | small, *heads)
    for layer, own in small.get("per_layer_config", {}).items():
        resized = sizes.shrink(full | own, *heads)
        small["per_layer_config"][layer] = {key: resized.get(key, value) for key, value in own.items()}
    for key, value in full.items():
        if key in _IF_PRESENT and value is not None:
            small[key] = _IF_PRESENT[key]
        elif key.endswith(("_token_id", "_token_index")) and type(value) is int and value >= VOCABULARY_SIZE:
            small[key] = UNK_ID
        elif isinstance(
            part := getattr(config, key, None) if isinstance(value, dict) else None,
            transformers.PretrainedConfig,
        ):
            small[key] = _shrink_part(part, heads)
    return small


def _shrink_part(part: Any, heads: tuple[int, int]) -> dict[str, Any]:
    full = part.to_dict()
    return (
        full
        | _shrink(part, heads, None)
        | {key: _ALWAYS[key] for key in _ALWAYS if key in full and key != "is_decoder"}
    )


def _architecture(settings: Mapping[str, Any]) -> str:
    """A checkpoint may have a model_type of its own, and yet name a class that transformers has."""
    if settings["model_type"] not in transformers.CONFIG_MAPPING:
        for architecture, name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.items():
            if settings.get("architectures") == [name]:
                return str(architecture)
    return str(settings["model_type"])


def _shape_only(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy, since configs change the values that they are given."""
    return {
        key: {k: v for k, v in _shape_only(value).items()}
        | {k: value[k] for k in ("model_type",) if k in value}
        if isinstance(value, dict)
        else value
        for key, value in settings.items()
        if key not in _DROPPED
    }


def _checked(overrides: Mapping[str, Any], config: Any) -> dict[str, Any]:
    """Under the names that this config has for them."""
    keys = {*config.to_dict(), *inspect.signature(type(config).__init__).parameters, *config.attribute_map}
    if "rope_parameters" in keys:
        keys |= {"rope_scaling", "rope_theta", "partial_rotary_factor"}
    keys -= {"self", "kwargs", *_DROPPED}
    for key in overrides:
        if key not in keys:
            raise UsageError(
                f"The config of {config.model_type} has no key {key!r}."
                f"{did_you_mean(key, [*sorted(keys), 'context', 'rope'])} "
                f"The keys are context, rope, and those of transformers.{type(config).__name__}."
            )
    return {config.attribute_map.get(key, key): value for key, value in overrides.items()}

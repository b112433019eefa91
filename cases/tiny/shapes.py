"""Shrinks a config: an architecture's default one, or a checkpoint's."""

import inspect
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from specparity.backends.errors import UsageError, did_you_mean

from . import exceptions, sizes
from .layers import select_layers
from .names import Recipe
from .positions import position_settings
from .sources import read_config
from .tokenizer import BOS_ID, EOS_ID, PAD_ID, UNK_ID, VOCABULARY_SIZE

#: Attention heads and key-value heads, to be tried in turn: some architectures cannot share or halve them.
HEADS = ((2, 1), (2, 2), (4, 4))
# More would only use up memory before the count of parameters could refuse them.
_MOST_LAYERS = 256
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
_DROPPED = [
    "architectures",
    "auto_map",
    "custom_pipelines",
    "quantization_config",
    "compression_config",
    "quantization",
    "dtype",
    "torch_dtype",
    "transformers_version",
    "_name_or_path",
    "name_or_path",
    "attn_implementation",
    "_attn_implementation",
    "use_cache",
    "transformers_weights",
]


def original(source: str, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The class of a full-size config, and its settings where they are not the defaults."""
    known = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    settings = None if source in known else read_config(source, options)
    architecture = source if settings is None else _architecture(settings)
    if architecture in transformers.CONFIG_MAPPING:
        kind, given = transformers.CONFIG_MAPPING[architecture], _shape_only(settings or {})
        given.pop("model_type", None)
        # A multimodal model's tiny model is its language model alone, which engines load without a processor.
        text = getattr(kind(**deepcopy(given)), "text_config", None)
        if text is not None and text.model_type in known:
            kind, given, architecture = type(text), given.get("text_config") or {}, text.model_type
        if architecture in known:
            return kind, given or exceptions.STARTING_POINTS.get(architecture, {})
    if architecture in transformers.CONFIG_MAPPING:
        raise UsageError(f"{architecture} is not a causal language model. Name one, such as tiny:llama.")
    advice = (
        f"{did_you_mean(architecture, known)} After tiny: comes a config's model_type, such as llama or "
        "gpt2, a model's folder, or OWNER/NAME on the hub."
        if settings is None
        else " Code that comes with a checkpoint is never run. If the model is new, try a later release."
    )
    raise UsageError(
        f"transformers {transformers.__version__} has no causal architecture {architecture!r}.{advice}"
    )


def shrunk_config(kind: Any, given: Mapping[str, Any], recipe: Recipe, heads: tuple[int, int]) -> Any:
    # Configs change the values that they are given.
    overrides = _checked(recipe.overrides, kind(**deepcopy(dict(given))))
    # A switch can bring in sizes and kinds of layer, which must be shrunk too.
    config = kind(**deepcopy({**given, **{key: on for key, on in overrides.items() if on is True}}))
    full = config.to_dict()
    if given.get("num_attention_heads", 0) == full.get("num_key_value_heads"):
        heads = (heads[0], heads[0])
    depth = next((overrides[key] for key in sizes.DEPTH_KEYS if key in overrides), None)
    if depth is not None and (type(depth) is not int or not 0 < depth <= _MOST_LAYERS):
        raise UsageError(f"A tiny model has from 1 to {_MOST_LAYERS} layers, not {depth!r}.")
    small = _shrink(config, heads, depth) | _ALWAYS | exceptions.SIZES.get(config.model_type, {})
    resized = full | small | overrides
    small |= position_settings(resized, recipe.context, recipe.rope, _rotated_width(resized))
    return kind(**deepcopy(_merged(_merged(given, small), overrides)))


def _merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """RoPE settings have an old and a new spelling, and transformers has its own idea of which wins."""
    merged = {**earlier, **later}
    if "rope_parameters" in later and "rope_scaling" not in later:
        merged.pop("rope_scaling", None)
    if "rope_theta" in later and "rope_theta" in merged.get("rope_parameters", ()):
        merged["rope_parameters"] = merged["rope_parameters"] | {"rope_theta": later["rope_theta"]}
    return merged


def _rotated_width(settings: Mapping[str, Any]) -> int:
    if width := settings.get("qk_rope_head_dim") or settings.get("head_dim"):
        return int(width)
    return int(settings.get("hidden_size", 64) // settings.get("num_attention_heads", 2))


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
        elif isinstance(part := vars(config).get(key), transformers.PretrainedConfig):
            common = {name: _ALWAYS[name] for name in _ALWAYS if name in value and name != "is_decoder"}
            small[key] = _shape_only(value) | _shrink(part, heads, None) | common
    return small


def _architecture(settings: Mapping[str, Any]) -> str:
    """A checkpoint may have a model_type of its own, and yet name a class that transformers has."""
    if settings["model_type"] not in transformers.CONFIG_MAPPING:
        for architecture, name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.items():
            if settings.get("architectures") == [name]:
                return str(architecture)
    return str(settings["model_type"])


def _shape_only(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _shape_only(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in _DROPPED
    }


def _checked(overrides: Mapping[str, Any], config: Any) -> dict[str, Any]:
    """Under the names that this config has for them."""
    keys = {*config.to_dict(), *inspect.signature(type(config).__init__).parameters, *config.attribute_map}
    if "rope_parameters" in keys:
        keys |= {"rope_scaling", "rope_theta", "partial_rotary_factor"}
    keys -= {"self", "kwargs", "model_type", *_DROPPED}
    for key in overrides:
        if key not in keys:
            raise UsageError(
                f"The config of {config.model_type} has no key {key!r}."
                f"{did_you_mean(key, [*sorted(keys), 'context', 'rope'])} "
                f"The keys are context, rope, and those of transformers.{type(config).__name__}."
            )
    return {config.attribute_map.get(key, key): value for key, value in overrides.items()}

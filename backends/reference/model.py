"""A loaded checkpoint. It holds nothing of any request, so that many decoders can share it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ..checkpoint import Checkpoint
from ..errors import RefusedError, UsageError
from ..transformers import loading
from .packing import pack_weights

#: Those whose only state is a KV cache, and that honour given positions and masks. Each has a test.
ARCHITECTURES = (
    "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2",
    "phi3", "qwen2", "qwen3", "qwen3_moe",
)  # fmt: skip
# The others ignore a `sliding_window` in their config.
_WINDOWED = ("gemma2", "gemma3_text", "mistral", "mixtral", "phi3", "qwen2", "qwen3", "qwen3_moe")


class Model:
    """`options` are for `from_pretrained`. Raises RefusedError for what the decoder would get wrong."""

    def __init__(
        self,
        name: str,
        dtype: str | None = None,
        device: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        options = options or {}
        self.checkpoint = Checkpoint(name, options)
        config = loading.load_config(self.checkpoint, options)
        _check_config(config)
        self.module, self.missing_weights = loading.load_model(self.checkpoint, dtype, device, options)
        _check_module(self.module)
        pack_weights(self.module)
        self.size: int = config.vocab_size
        self.vocabulary = self.checkpoint.vocabulary(self.size, loading.eos_ids(self.checkpoint, config))
        self.context_length: int = loading.context_length(config) or config.max_position_embeddings
        self.windows = _windows(config)

    def narrow(self, context_length: int | None, window: int | None) -> None:
        """Shorten the context, or give every layer a window."""
        if (context_length or 0) > self.context_length:
            raise UsageError(f"max_model_len is beyond the model's {self.context_length} tokens. Lower it.")
        self.context_length = context_length or self.context_length
        if window:
            self.windows = dict.fromkeys(self.windows, window)
            self.module.register_forward_pre_hook(partial(_mask_beyond, window), with_kwargs=True)


def _mask_beyond(window: int, module: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """For teacher forcing, which leaves its mask to the model."""
    import torch

    if keywords.get("use_cache"):
        return None
    positions = torch.arange(keywords["input_ids"].shape[1], device=module.device)
    distance = positions[:, None] - positions
    mask = torch.where((distance < 0) | (distance >= window), torch.finfo(module.dtype).min, 0.0)
    return args, keywords | {"attention_mask": mask.to(module.dtype)[None, None]}


def _check_config(config: Any) -> None:
    if config.model_type not in ARCHITECTURES:
        raise RefusedError(
            f"The reference decoder cannot decode {config.model_type}, only {', '.join(ARCHITECTURES)}."
        )
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    for part in (rope, *(part for part in rope.values() if isinstance(part, Mapping))):
        if (kind := part.get("rope_type") or part.get("type")) in ("dynamic", "longrope"):
            raise RefusedError(
                f"The reference decoder cannot decode {kind} RoPE, where a token's rotation depends on "
                "the longest row of its forward pass."
            )


def _check_module(module: Any) -> None:
    config = module.config
    if config._attn_implementation not in ("sdpa", "eager"):
        raise RefusedError("The reference decoder makes its own masks. Use sdpa or eager attention.")
    # Older releases give some models tuples for a cache, and cut Gemma's masks to the window themselves.
    cuts_masks = config.model_type.startswith(("gemma2", "gemma3")) and not hasattr(config, "layer_types")
    if cuts_masks or not getattr(module, "_supports_cache_class", True):
        raise RefusedError(f"The reference decoder needs a later transformers for {config.model_type}.")


def _windows(config: Any) -> dict[str, int | None]:
    """How far back each kind of layer sees."""
    used = config.model_type in _WINDOWED and getattr(config, "use_sliding_window", True)
    window = getattr(config, "sliding_window", None) if used else None
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"]
    return {kind: window if kind == "sliding_attention" else None for kind in kinds}

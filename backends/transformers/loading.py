"""Loads a checkpoint in the same way on every release and on both sides."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import boundaries, memory
from ..checkpoint import Checkpoint, as_ids, dtype_for_noise
from ..errors import UsageError, summarise
from ..values import EngineInfo
from .standalone import load


def load_config(checkpoint: Checkpoint, options: Mapping[str, Any]) -> Any:
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(
            checkpoint.name, **(checkpoint.load_options | dict(options))
        )
    except Exception as error:
        raise UsageError(
            f"transformers {transformers.__version__} cannot read the config of {checkpoint.name}: "
            f"{summarise(error)} Try another release with --python; custom code needs "
            "--engine trust_remote_code=true."
        ) from error
    return config


def eos_ids(checkpoint: Checkpoint, config: Any) -> list[int]:
    """The ids at which `generate` stops by default."""
    return (
        as_ids(checkpoint.read_json("generation_config.json").get("eos_token_id"))
        or as_ids(getattr(config, "eos_token_id", None))
        or as_ids(checkpoint.tokenizer.eos_token_id)
    )


def context_length(config: Any) -> int | None:
    return boundaries.context_of(vars(config))


def load_model(
    checkpoint: Checkpoint, dtype: str | None, device: str | None, options: Mapping[str, Any]
) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that its checkpoint lacks."""
    import torch

    if dtype not in (None, "auto") and not isinstance(getattr(torch, dtype or "", None), torch.dtype):
        raise UsageError(f"torch has no dtype {dtype!r}. Use float32, bfloat16, float16 or auto.")
    if getattr(config := load_config(checkpoint, options), "is_encoder_decoder", False):
        raise UsageError(f"{config.model_type} is an encoder-decoder model. Give a causal language model.")
    return load(checkpoint.name, dtype, device, checkpoint.load_options | dict(options))


def describe_loaded(model: Any, missing_weights: Sequence[str]) -> EngineInfo:
    import torch

    if model.device.type == "cuda":
        free = sum(torch.cuda.mem_get_info(device)[0] for device in _cuda_devices(model))
    else:
        free = (memory.free_bytes() or 0) if model.device.type == "cpu" else 0
    settings = {"attention": model.config._attn_implementation, "torch": str(torch.__version__)}
    if missing_weights:
        settings["missing_weights"] = len(missing_weights)
    room = memory.has_room_for_twin(free, model.get_memory_footprint())
    quantised = getattr(model.config, "quantization_config", None) is not None
    return EngineInfo(
        dtype=dtype_for_noise(str(model.dtype).removeprefix("torch."), quantised=quantised),
        device=str(model.device),
        room_for_another=room,
        fits_in_float32=room and not quantised,
        settings=settings,
    )


def _cuda_devices(model: Any) -> set[Any]:
    return {parameter.device for parameter in model.parameters() if parameter.device.type == "cuda"}

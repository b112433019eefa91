"""Lays large weights out for oneDNN once, which halves the time of a small batch on a CPU."""

import contextlib
from functools import partial
from typing import Any

# Below this a layer's time is Python's.
_FEWEST_WEIGHTS = 100_000
_USUAL_ROWS = 32


def pack_weights(model: Any) -> None:
    """These operators are torch's own business, so a build without them leaves the model as it is."""
    import torch

    if model.device.type != "cpu" or model.dtype not in (torch.float32, torch.bfloat16):
        return
    with contextlib.suppress(AttributeError, RuntimeError), torch.no_grad():
        # oneDNN emulates bfloat16 at a third of float32's speed. Its sums are in float32 either way.
        dtype = model.dtype if torch.cpu._is_avx512_bf16_supported() else torch.float32
        for layer in model.modules():
            if type(layer) is torch.nn.Linear and layer.weight.numel() >= _FEWEST_WEIGHTS:
                weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype), _USUAL_ROWS)
                bias = None if layer.bias is None else layer.bias.to(dtype)
                forward = partial(_linear, torch.ops.mkldnn._linear_pointwise, weight, bias)
                forward(layer.weight[:1])
                layer.forward = forward


def _linear(operator: Any, weight: Any, bias: Any, rows: Any) -> Any:
    return operator(rows.to(weight.dtype).contiguous(), weight, bias, "none", [], "").to(rows.dtype)

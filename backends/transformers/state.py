"""Puts a model back as it was loaded.

`generate` leaves traces: dynamic RoPE keeps its last frequencies, a draft schedule keeps its last
length, early exit loses layers if it is interrupted, and a drafter with another tokenizer has its
head replaced. Each would show up as a fault in whichever case came next.
"""

import copy
from typing import Any

# Larger buffers are weights in all but name (quantised ones, say), and a copy would double them.
_LARGEST_COPIED_BUFFER = 1 << 20


class ModelState:
    """Puts a model back as it was loaded, since `generate` leaves traces in it."""

    def __init__(self, model: Any) -> None:
        parts = [*model.modules(), *_configs(model)]
        self._attributes = [(part, _copy_containers(vars(part))) for part in parts]
        self._buffers = [
            (buffer, buffer.clone())
            for buffer in model.buffers()
            if buffer.numel() <= _LARGEST_COPIED_BUFFER and not buffer.is_meta
        ]

    def restore(self) -> None:
        import torch

        for part, attributes in self._attributes:
            vars(part).clear()
            vars(part).update(_copy_containers(attributes))
        with torch.no_grad():
            for buffer, values in self._buffers:
                buffer.copy_(values)


def _copy_containers(attributes: dict[str, Any]) -> dict[str, Any]:
    """A module keeps its children, parameters and buffers in dicts, which are changed in place."""
    return {
        name: copy.copy(value) if isinstance(value, dict | list | set) else value
        for name, value in attributes.items()
    }


def _configs(model: Any) -> list[Any]:
    """Every config that the model or one of its parts holds, once each."""
    from transformers import GenerationConfig, PretrainedConfig

    found: dict[int, Any] = {}
    holders = list(model.modules())
    while holders:
        for value in vars(holders.pop()).values():
            if isinstance(value, PretrainedConfig | GenerationConfig) and id(value) not in found:
                found[id(value)] = value
                holders.append(value)
    return list(found.values())

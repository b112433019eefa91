"""What vLLM needs in order to fit an accelerator, where its own defaults do not or leave no room."""

from dataclasses import dataclass
from typing import Any

GIB = 2**30
#: Of a device's memory. Two engines with this share leave a fifth for their CUDA contexts.
HALF = 0.4
_WHOLE = 0.9
# Activations, CUDA graphs and the sampler's buffers, on each device. An estimate.
_WORKING_MEMORY = 3 * GIB
#: Holds the default suite's longest prompt, which is just past 8,192 tokens.
LEAST_CONTEXT = 9216
# Just above the default suite's largest wave. A hybrid model sets a state aside for each of these.
_SEQUENCES, _SEQUENCES_IF_SHORT = 288, 64
# The sampler's buffers and a hybrid's states for the larger number take gigabytes.
_ROOM_FOR_SEQUENCES = 16 * GIB


@dataclass(frozen=True, kw_only=True)
class Needs:
    """In bytes, over all the devices of one engine."""

    memory: int
    devices: int
    weights: int
    cache_per_token: int
    context: int

    def room(self, share: float) -> float:
        return share * self.memory - self.devices * _WORKING_MEMORY - self.weights

    @property
    def fits_twice(self) -> bool:
        """With a drafter as large as the target."""
        return self.room(HALF) - self.weights >= 2 * self.context * self.cache_per_token

    @property
    def fits_in_float32(self) -> bool:
        """From 16 bits, and with a drafter as large as the target."""
        return self.room(_WHOLE) - 3 * self.weights >= 4 * LEAST_CONTEXT * self.cache_per_token

    def arguments(self, default_sequences: int) -> dict[str, Any]:
        """Only those that differ from vLLM's defaults."""
        # Half of the room is left to the drafter.
        tokens = max(int(self.room(_WHOLE) / 2 / self.cache_per_token) // 1024 * 1024, LEAST_CONTEXT)
        sequences = _SEQUENCES if self.room(_WHOLE) >= _ROOM_FOR_SEQUENCES else _SEQUENCES_IF_SHORT
        return {
            **({"max_model_len": tokens} if tokens < self.context else {}),
            **({"max_num_seqs": sequences} if sequences < default_sequences else {}),
            **({"gpu_memory_utilization": HALF} if self.fits_twice else {}),
        }


def needs_of(config: Any, weights: int | None) -> Needs:
    """`config` is a resolved one. `weights` is the checkpoint's size, if that is known."""
    from vllm.platforms import current_platform

    model, devices = config.model_config, config.parallel_config.world_size
    memory, width = devices * current_platform.get_device_total_memory(), model.dtype.itemsize
    heads = max(model.get_total_num_kv_heads(), config.parallel_config.tensor_parallel_size)
    # As if every layer had full attention, which errs towards a shorter context.
    per_layer = 2 * heads * model.get_head_size() * width
    return Needs(
        memory=memory,
        devices=devices,
        # Checkpoints have 16 bits or fewer, except small ones.
        weights=memory if weights is None else weights * max(width // 2, 1),
        cache_per_token=max(per_layer * getattr(model.hf_text_config, "num_hidden_layers", 1), 1),
        context=model.max_model_len,
    )

"""Stands in for the CPU build of sgl_kernel, which is not on PyPI.

Trees, attention, the copying of indices and a hash are plain torch. Any other operator fails when called.
"""

import ctypes
import importlib
import importlib.abc
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

Tensor = Any
_ONLY_CAUSAL = "the sgl_kernel stand-in has only causal self-attention, without sinks"
_TREES = importlib.import_module("sgl_kernel_trees")


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments: object, **named: object) -> None:
        raise NotImplementedError(f"the sgl_kernel stand-in has no {name}")

    return globals().get(name) or getattr(_TREES, name, missing)


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Each has the operators of this module."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        # SGLang has its own fallback for scalar_type.
        is_ours = name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type"
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = globals()["__getattr__"]


__path__: list[str] = []
sys.meta_path.append(_Submodules())


def _spans(rows: Tensor, starts: Tensor, ends: Tensor) -> Iterator[tuple[tuple[int, slice], slice]]:
    """Each request's part of the table of slots, and of a flat list."""
    at = 0
    for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=False):
        yield (row, slice(start, end)), slice(at, at + end - start)
        at += end - start


def assign_req_to_token_pool_cpu(
    rows: Tensor, table: Tensor, starts: Tensor, ends: Tensor, slots: Tensor, pool_length: int
) -> None:
    for there, here in _spans(rows, starts, ends):
        table[there] = slots[here]


def assign_extend_cache_locs_cpu(
    rows: Tensor, table: Tensor, starts: Tensor, ends: Tensor, slots: Tensor, pool_length: int
) -> None:
    for there, here in _spans(rows, starts, ends):
        slots[here] = table[there]


def assign_draft_cache_locs_contiguous_cpu(
    rows: Tensor, table: Tensor, lengths: Tensor, slots: Tensor, pool_length: int, topk: int, steps: int
) -> None:
    assign_extend_cache_locs_cpu(rows, table, lengths, lengths + topk * steps, slots, pool_length)


def fill_bonus_tokens_cpu(tokens: Tensor, lengths: Tensor, bonus: Tensor, stride: int) -> None:
    bonus.copy_(tokens.flatten()[torch.arange(len(lengths)) * stride + lengths - 1])


def fill_accept_out_cache_loc_cpu(accepted: Tensor, slots: Tensor, out: Tensor) -> None:
    kept = accepted[accepted != -1].long()
    out[: len(kept)] = slots[kept]


def build_draft_decode_metadata_cpu(
    table: Tensor, rows: Tensor, lengths: Tensor, topk: int, steps: int, pool_length: int
) -> Tensor:
    out = table[rows].repeat_interleave(topk, 0)
    for index, (row, length) in enumerate(zip(rows.tolist(), lengths.tolist(), strict=True)):
        branches = table[row, length : length + topk * steps].view(topk, steps)
        out[index * topk : (index + 1) * topk, length : length + steps] = branches
    return out


def copy_all_layer_kv_cache_cpu(pointers: Tensor, strides: Tensor, targets: Tensor, sources: Tensor) -> None:
    for base, size in zip(pointers.tolist(), strides.tolist(), strict=True):
        # All are read first, since a target can be a later source.
        saved = [ctypes.string_at(base + source * size, size) for source in sources.tolist()]
        for target, data in zip(targets.tolist(), saved, strict=True):
            ctypes.memmove(base + target * size, data, size)


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float, cap: float, window: int
) -> Tensor:
    """Tensors are [positions, heads, width]. The queries are the last positions, and `mask` is among them."""
    new, total = len(queries), len(keys)
    group = queries.shape[1] // keys.shape[1]
    keys, values = (part.float().repeat_interleave(group, 1).transpose(0, 1) for part in (keys, values))
    scores = queries.float().transpose(0, 1) @ keys.transpose(1, 2) * scale
    if cap > 0:
        scores = cap * torch.tanh(scores / cap)
    seen = torch.ones(new, total, dtype=torch.bool)
    seen[:, total - new :] = seen[:, total - new :].tril() if mask is None else mask
    if window > 0:
        place = seen.cumsum(1)
        seen &= place[:, -1:] - place < window
    return (scores.masked_fill(~seen, -torch.inf).softmax(-1) @ values).transpose(0, 1)


def _extend_attention(*arguments: Any) -> None:
    queries, _, _, out, keys, values, _, _, table, rows, lengths, new_lengths, starts, _ = arguments[:14]
    scale, cap, cross, window, _, sinks, tree, causal = arguments[14:]
    if cross or sinks is not None or not causal:
        raise NotImplementedError(_ONLY_CAUSAL)
    requests = zip(rows.tolist(), lengths.tolist(), new_lengths.tolist(), starts.tolist(), strict=False)
    for index, (row, total, new, at) in enumerate(requests):
        mask = None if tree is None else tree[index * new * new : (index + 1) * new * new].view(new, new)
        slots, own = table[row, :total].long(), slice(at, at + new)
        out[own] = _attend(queries[own], keys[slots], values[slots], mask, scale, cap, window)


def _decode_attention(*arguments: Any) -> None:
    queries, keys, values, _, _, out, new_keys, new_values, new_slots, _ = arguments[:10]
    table, rows, lengths, scale, cap, cross, window, _, sinks = arguments[10:]
    if cross or sinks is not None:
        raise NotImplementedError(_ONLY_CAUSAL)
    if new_keys is not None:
        keys[new_slots] = new_keys.view(-1, *keys.shape[1:])
        values[new_slots] = new_values.view(-1, *values.shape[1:])
    for index, (row, total) in enumerate(zip(rows.tolist(), lengths.tolist(), strict=False)):
        slots, own = table[row, :total].long(), slice(index, index + 1)
        out[own] = _attend(queries[own], keys[slots], values[slots], None, scale, cap, window)


def _murmur_hash(seeds: Tensor, positions: Tensor, columns: Tensor) -> Tensor:
    """MurmurHash3 of the seed's two halves, the position and the column, for seeded sampling."""
    word = np.uint32

    def rotated(value: Any, bits: int) -> Any:
        return (value << word(bits)) | (value >> word(32 - bits))

    wide = seeds.numpy().astype(np.uint64)[:, None]
    state: Any = np.zeros((len(wide), len(columns)), word)
    for part in (wide, wide >> np.uint64(32), positions.numpy()[:, None], columns.numpy()[None]):
        mixed = rotated(part.astype(word) * word(0xCC9E2D51), 15) * word(0x1B873593)
        state = rotated(state ^ mixed, 13) * word(5) + word(0xE6546B64)
    state ^= word(16)
    state = (state ^ state >> word(16)) * word(0x85EBCA6B)
    state = (state ^ state >> word(13)) * word(0xC2B2AE35)
    return torch.from_numpy(state ^ state >> word(16))


torch.ops.sgl_kernel.extend_attention_cpu = _extend_attention
torch.ops.sgl_kernel.decode_attention_cpu = _decode_attention
torch.ops.sgl_kernel.murmur_hash32_cpu = SimpleNamespace(default=_murmur_hash)

"""Stands in for the operators that build and verify a tree of drafts.

SGLang has these in Triton too, but the interpreter takes most of a run's time. A test compares the two.
Node 0 of a tree is the last token that was accepted, and a node comes after its parent.
"""

from typing import Any

import torch

Tensor = Any
_MASK_AMONG_DRAFTS = 1


def build_tree_kernel_efficient_cpu(
    parent_list: Tensor, chosen: Tensor, lengths: Tensor, mask: Tensor, *rest: Any
) -> None:
    """`chosen` numbers the candidates that are kept. They come in groups of `topk` with one parent."""
    *outputs, topk, _, size, mask_mode = rest
    if mask_mode != _MASK_AMONG_DRAFTS:
        raise NotImplementedError(f"the sgl_kernel stand-in has no {mask_mode!r}")
    trees = []
    for parent_of_group, kept in zip(parent_list.tolist(), chosen.tolist(), strict=True):
        paths = [[0]]
        for node, candidate in enumerate(kept, start=1):
            group = candidate // topk
            paths.append([*paths[kept.index(parent_of_group[group]) + 1 if group else 0], node])
        trees.append(paths)
    _fill(mask, [[[node in path for node in range(size)] for path in paths] for paths in trees])
    _link(trees, lengths, *outputs)


def reconstruct_indices_from_tree_mask(mask: Tensor, lengths: Tensor, *rest: Any) -> None:
    *outputs, count, size = rest
    trees = [
        [[*(other for other in range(node) if row[other]), node] for node, row in enumerate(rows)]
        for rows in mask.flatten()[: count * size * size].view(count, size, size).tolist()
    ]
    _link(trees, lengths, *outputs)


def _link(trees: list[list[list[int]]], lengths: Tensor, *outputs: Tensor) -> None:
    """A tree lists each node's path from the root."""
    positions, first_children, next_siblings = [], [], []
    for paths, length in zip(trees, lengths.tolist(), strict=True):
        child, sibling = [-1] * len(paths), [-1] * len(paths)
        for *_, parent, node in (path for path in reversed(paths) if len(path) > 1):
            sibling[node], child[parent] = child[parent], node
        positions += [length + len(path) - 1 for path in paths]
        first_children += child
        next_siblings += sibling
    filled = (positions, range(len(positions)), first_children, next_siblings)
    for output, values in zip(outputs, filled, strict=True):
        _fill(output, values)


def _fill(buffer: Tensor, values: Any) -> None:
    flat = torch.tensor(values, dtype=buffer.dtype).flatten()
    buffer.view(-1)[: len(flat)] = flat


def verify_tree_greedy_cpu(
    *, predicts: Tensor, accept_index: Tensor, accept_token_num: Tensor, **given: Tensor
) -> None:
    names = ("candidates", "target_predict", "retrive_index", "retrive_next_token", "retrive_next_sibling")
    for request, tree in enumerate(zip(*(given[name].tolist() for name in names), strict=True)):
        drafted, best, places, first_child, next_sibling = tree
        path, node = [0], first_child[0]
        while node != -1 and len(path) < accept_index.shape[1]:
            if drafted[node] == best[path[-1]]:
                path.append(node)
                node = first_child[node]
            else:
                node = next_sibling[node]
        accept_token_num[request] = len(path) - 1
        for depth, node in enumerate(path):
            accept_index[request, depth], predicts[places[node]] = places[node], best[node]

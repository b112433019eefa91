"""Under SGLang's python: our stand-ins for its tree operators against its own Triton kernels."""

import random

import sgl_kernel
import torch
from sglang.kernels.ops.speculative import reconstruct_tree, spec_tree

REQUESTS, STEPS = 3, 3


def random_tree(topk, size):
    """As the drafter lists it: each group's parent, and the candidates that are kept."""
    parents, last = [-1], range(topk)
    for _ in range(STEPS - 1):
        first = len(parents) * topk
        parents += sorted(random.sample(last, topk))
        last = range(first, len(parents) * topk)
    kept = []
    while len(kept) < size - 1:
        reachable = [n for n in range(len(parents) * topk) if parents[n // topk] in (-1, *kept)]
        kept.append(random.choice([n for n in reachable if n not in kept]))
    return parents, sorted(kept)


def results(build, reconstruct, verify, topk, size, seed):
    random.seed(seed)
    torch.manual_seed(seed)
    parents, kept = map(torch.tensor, zip(*(random_tree(topk, size) for _ in range(REQUESTS)), strict=True))
    lengths, mask = torch.randint(1, 99, (REQUESTS,)), torch.ones(REQUESTS * size * size, dtype=torch.bool)
    built, rebuilt = torch.full((2, 4, REQUESTS, size), -1)
    build(parents, kept, lengths, mask, *built, topk, STEPS, size, spec_tree.TreeMaskMode.QLEN_ONLY)
    reconstruct(mask, lengths, *rebuilt, REQUESTS, size)
    shapes = {
        "predicts": [REQUESTS * size],
        "accept_index": [REQUESTS, STEPS + 1],
        "accept_token_num": [REQUESTS],
    }
    verified = {name: torch.full(shape, -1, dtype=torch.int32) for name, shape in shapes.items()}
    drafted, best = torch.randint(2, (2, REQUESTS, size))
    links = dict(zip(("retrive_index", "retrive_next_token", "retrive_next_sibling"), built[1:], strict=True))
    verify(**verified, **links, candidates=drafted, target_predict=best)
    return [tensor.tolist() for tensor in (mask, built, rebuilt, *verified.values())]


def their_verify(**named):
    spec_tree.verify_tree_greedy_triton(**{k.replace("retrive", "retrieve"): v for k, v in named.items()})


OURS = (
    sgl_kernel.build_tree_kernel_efficient_cpu,
    sgl_kernel.reconstruct_indices_from_tree_mask,
    sgl_kernel.verify_tree_greedy_cpu,
)
THEIRS = (
    spec_tree.sgl_build_tree_kernel_triton,
    reconstruct_tree.reconstruct_indices_from_tree_mask_triton,
    their_verify,
)

if __name__ == "__main__":
    for seed, shape in enumerate([(1, 4), (2, 4), (2, 8), (3, 9)] * 3):
        assert results(*OURS, *shape, seed) == results(*THEIRS, *shape, seed), (seed, shape)

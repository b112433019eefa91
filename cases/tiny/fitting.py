"""Fits a matrix in closed form, so that a head needs no training loop."""

from typing import Any

import torch

# Relative to each input's mean square. There are only a few samples per input, so it is large.
_PENALTY = 0.1


def fit(inputs: Any, outputs: Any) -> Any:
    """The weight of a linear layer, by ridge regression. Features are the last dimension of each tensor."""
    given, wanted = inputs.flatten(end_dim=-2).double(), outputs.flatten(end_dim=-2).double()
    gram = given.T @ given
    # A few features of a trained model are hundreds of times the size of the rest, and some may be dead.
    penalty = _PENALTY * gram.diagonal() + 1e-8
    return torch.linalg.solve(gram + penalty.diag(), given.T @ wanted).T.float()


def fit_narrow(inputs: Any, outputs: Any, width: int) -> tuple[Any, Any]:
    """The weights of two linear layers, in order, with `width` features between them."""
    weight = fit(inputs, outputs)
    fitted = inputs.flatten(end_dim=-2) @ weight.T
    directions = torch.linalg.svd(fitted, full_matrices=False).Vh[:width]
    directions = torch.nn.functional.pad(directions, (0, 0, 0, width - len(directions)))
    return directions @ weight, directions.T


def whitening(inputs: Any, width: int) -> Any:
    """The weight of a linear layer that gives the `width` main directions of `inputs`, each of size one."""
    given = inputs.flatten(end_dim=-2)
    _, sizes, directions = torch.linalg.svd(given / len(given) ** 0.5, full_matrices=False)
    # The floor keeps a direction that the inputs lack from growing without bound.
    weight = (directions / sizes.clamp(min=1e-2)[:, None])[:width]
    return torch.nn.functional.pad(weight, (0, 0, 0, width - len(weight)))


def normalise(states: Any, config: Any) -> Any:
    """What the model's RMS norm does with weights of one."""
    return states * (states.square().mean(dim=-1, keepdim=True) + config.rms_norm_eps).rsqrt()

"""Records what the layers of a torch model compute for one request, in a few numbers for each token."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

# A random projection to this many numbers keeps a distance to within about a fifth.
_WIDTH = 16

#: A layer's index, and the name and the class of a module in it.
Place = tuple[int, str, str]


@dataclass(frozen=True)
class CacheView:
    length: int | None
    #: By any name. Each has a row for each of the latest tokens, or one row for a recurrent state.
    tensors: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class ForwardPass:
    """The request's share of one pass of the target."""

    #: Of its first token, counted from the start of the prompt.
    start: int
    token_ids: Sequence[int]
    positions: Sequence[int] | None = None
    #: Among all the tokens of the pass, row by row: where its own begin, and how many there are in all.
    first_row: int = 0
    all_rows: int
    #: Called before the pass has run.
    cache: Callable[[], CacheView | None] = lambda: None


#: From the keywords of the model's `forward`. None for a pass that is not the request's.
Describe = Callable[[Mapping[str, Any]], ForwardPass | None]


class Listener:
    def before(self, forward: ForwardPass) -> None:
        return

    def after(self, forward: ForwardPass, states: Mapping[Place, Any]) -> None:
        """`states` are in the order in which they were computed, each with a row for each token."""


@contextmanager
def recording(model: Any, describe: Describe, listener: Listener) -> Iterator[None]:
    forward: ForwardPass | None = None
    states: dict[Place, Any] = {}

    def begin(module: Any, arguments: Any, keywords: Mapping[str, Any]) -> None:
        nonlocal forward
        states.clear()
        if forward := describe(keywords):
            listener.before(forward)

    def keep(place: Place, module: Any, arguments: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        if forward and hasattr(output, "shape") and output.shape[:-1].numel() == forward.all_rows:
            own = output.reshape(forward.all_rows, -1)[forward.first_row :][: len(forward.token_ids)]
            states[place] = sketch(own)

    def end(module: Any, arguments: Any, output: Any) -> None:
        nonlocal forward
        if forward:
            listener.after(forward, states)
        forward = None

    with ExitStack() as hooks:
        hooks.enter_context(model.register_forward_pre_hook(begin, with_kwargs=True))
        for place, module in _places(model):
            hooks.enter_context(module.register_forward_hook(partial(keep, place)))
        hooks.enter_context(model.register_forward_hook(end))
        yield


def sketch(rows: Any) -> Any:
    flat = rows.detach().reshape(len(rows), -1).float().cpu()
    return flat @ _projection(flat.shape[1])


def distances(rows: Any, expected: Any) -> Any:
    """Of each row, as a share of the expected one's size. NaN is infinitely far."""
    gaps = (rows - expected).norm(dim=1) / expected.norm(dim=1).clamp(min=1e-12)
    return gaps.nan_to_num(nan=float("inf"), posinf=float("inf"))


@cache
def _projection(width: int) -> Any:
    import torch

    return torch.randn(width, _WIDTH, generator=torch.Generator().manual_seed(0), dtype=torch.float32)


def _places(model: Any) -> Iterator[tuple[Place, Any]]:
    """The decoder's layers are the list with the most weights. A norm only passes a difference on."""
    import torch

    lists = (module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    layers = max(lists, key=lambda own: sum(weight.numel() for weight in own.parameters()), default=())
    for index, layer in enumerate(layers):
        for name, module in (*layer.named_children(), ("", layer)):
            if "Norm" not in (kind := type(module).__name__):
                yield (index, name, kind), module

"""Shows the passes of `generate` to `backends.tracing`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .. import tracing
from ..activations import CacheView, ForwardPass, Listener, recording
from ..values import Trace
from .counting import DraftCounter
from .standalone import Assisted, force

_CACHE_KEYWORDS = ("cache", "past_key_values", "cache_params")
_BY_TOKEN = ("keys", "values", "key_cache", "value_cache")


class _Passes:
    """A step's first pass is the target's own. Early exit and guidance run the same model besides."""

    def __init__(self, end: int | None) -> None:
        #: The length of the sequence that the next pass ends at. None while no pass is due.
        self.end = end

    def describe(self, keywords: Mapping[str, Any]) -> ForwardPass | None:
        end, self.end = self.end, None
        if end is None or keywords.get("input_ids") is None:
            return None
        token_ids, positions = keywords["input_ids"][0].tolist(), keywords.get("position_ids")
        cache = next((keywords[name] for name in _CACHE_KEYWORDS if keywords.get(name) is not None), None)
        return ForwardPass(
            start=end - len(token_ids),
            token_ids=token_ids,
            positions=None if positions is None else positions.flatten()[-len(token_ids) :].tolist(),
            all_rows=len(token_ids),
            cache=lambda: None if cache is None else _view(cache),
        )


def trace(engine: Assisted, request: dict[str, Any], token_ids: Sequence[int]) -> Trace | None:
    prompt_ids = request["input_ids"]

    def plainly(listener: Listener) -> None:
        passes = _Passes(len(prompt_ids))
        speculation, engine.speculation = engine.speculation, {}
        try:
            with recording(engine.model, passes.describe, listener):
                force(
                    engine,
                    request,
                    token_ids,
                    lambda at, *_: setattr(passes, "end", len(prompt_ids) + at + 1),
                )
        finally:
            engine.speculation = speculation

    def speculatively(listener: Listener) -> list[int]:
        passes = _Passes(None)
        DraftCounter(lambda end: setattr(passes, "end", end)).watch(engine.model)
        with recording(engine.model, passes.describe, listener):
            output = engine.call(request)
        return list(getattr(output, "sequences", output)[0, len(prompt_ids) :].tolist())

    return tracing.trace(prompt_ids, token_ids, engine.model.dtype, plainly, speculatively)


def _view(cache: Any) -> CacheView:
    length = None
    # A cache with no attention layer has no length.
    with suppress(AttributeError, ValueError):
        length = int(cache.get_seq_length())
    return CacheView(length, dict(_tensors(cache, "")))


def _tensors(part: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each release and architecture lays its cache out in its own way."""
    import torch

    if not torch.is_tensor(part):
        is_cache = type(part).__name__.endswith(("Cache", "Layer")) and not isinstance(part, torch.nn.Module)
        parts = vars(part) if is_cache else dict(enumerate(part)) if isinstance(part, list | tuple) else part
        for name, child in parts.items() if isinstance(parts, dict) else ():
            yield from _tensors(child, f"{path}.{name}")
    elif part.ndim == 4 and any(name in _BY_TOKEN for name in path.split(".")):
        yield path, part.movedim(-2, 0)
    elif part.is_floating_point():
        # A state that is kept with its history has another shape, and is not compared.
        yield f"{path} {tuple(part.shape)}", part.reshape(1, -1)

"""The engine's options and a request's, checked. Nothing here needs torch."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ..checkpoint import HUB_OPTIONS
from ..errors import UsageError, did_you_mean

LOADING_OPTIONS = (*HUB_OPTIONS, "attn_implementation")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The sizes are small, so that short prompts cross them."""

    prefill_chunk: int = 64
    #: The prefix cache holds whole blocks.
    block_size: int = 16
    prefix_cache: bool = True
    #: Further requests wait until a row ends.
    max_batch: int = 32
    #: In place of the model's own, so that a short request reaches them.
    max_model_len: int | None = None
    sliding_window: int | None = None
    #: A seed, which turns on rounding like a GPU's.
    gpu_noise: int | None = None

    def __post_init__(self) -> None:
        for name in ("prefill_chunk", "block_size", "max_batch"):
            check_count(name, getattr(self, name))
        for name in ("max_model_len", "sliding_window", "gpu_noise"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if type(self.prefix_cache) is not bool:
            raise UsageError(f"prefix_cache is true or false, not {self.prefix_cache!r}.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        own = [setting.name for setting in fields(cls)]
        check_keys("engine option", options, (*own, "device", *LOADING_OPTIONS))
        return cls(**{name: options[name] for name in own if name in options})


@dataclass(frozen=True, kw_only=True)
class Penalties:
    """A request's `options`, with the names and meanings that OpenAI-compatible servers give them."""

    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Mapping[str, Any], vocabulary_size: int) -> "Penalties":
        check_keys("request option", options, [penalty.name for penalty in fields(cls)])
        amounts = {name: _number(name, value) for name, value in options.items() if name != "logit_bias"}
        if amounts.get("repetition_penalty", 1) <= 0:
            raise UsageError("repetition_penalty must be above 0. With 1 there is none.")
        bias = options.get("logit_bias", {})
        if not isinstance(bias, Mapping) or not all(
            str(id_).isdecimal() and int(id_) < vocabulary_size for id_ in bias
        ):
            raise UsageError(f"logit_bias maps token ids below {vocabulary_size} to numbers, not {bias!r}.")
        return cls(**amounts, logit_bias={int(id_): _number("logit_bias", bias[id_]) for id_ in bias})


def check_keys(kind: str, given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for key in given:
        if key not in known:
            hint = did_you_mean(key, known) or f" It has: {', '.join(known)}."
            raise UsageError(f"The reference backend has no {kind} {key!r}.{hint}")


def check_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise UsageError(f"{name} is a whole number from 1, not {value!r}.")


def _number(name: str, value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise UsageError(f"{name} takes a number, not {value!r}.")
    return float(value)

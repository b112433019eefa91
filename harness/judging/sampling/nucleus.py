"""Which tokens a sampler may draw and how likely each is, as far as a short list of noisy logprobs tells."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from specparity.backends import Distribution, ModelInfo, Request
from specparity.judging.noise import Noise

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

#: vLLM raises a lower temperature to this one, and other engines do not.
LOWEST_TEMPERATURE = 0.01
# The chance that a correct sampler draws a token so unlikely that we call it impossible. Three million
# tokens fit in this test's part of the false-alarm rate.
_NEVER = 1e-10
# Stands in where a server does not tell. The largest in use have 262,144 tokens.
_LARGEST_VOCABULARY = 1_000_000
# In low precision, one of 5,000 tokens may be this many caps off by rounding alone. Tokens that are less
# far outside top-k or top-p prove nothing singly, and are counted by the bet on the edge.
_CAPS_OF_AN_OUTLIER = 3
_ORDERS = ((), ("temperature",), ("top_k",), ("temperature", "top_k"))


class Nucleus:
    """One output's positions, a row each, by the listed tokens, best first.

    Rounding and ties blur the edge of top-k and top-p, so there are two sets: the `core`, which every
    rounding keeps, and what is `possible` under some. Within the core, odds do not depend on the edge.
    """

    def __init__(
        self, rows: Sequence[Distribution], request: Request, model: ModelInfo, noise: Noise
    ) -> None:
        width = min(len(row.logprobs) for row in rows)
        self.token_ids = np.array([row.token_ids[:width] for row in rows])
        self.logprobs: Floats = np.array([row.logprobs[:width] for row in rows])
        self.temperature = max(request.temperature, LOWEST_TEMPERATURE)
        self._size = model.vocabulary.size or _LARGEST_VOCABULARY
        self._top_k = request.top_k if request.top_k and 0 < request.top_k < self._size else None
        self._top_p = request.top_p if request.top_p and request.top_p < 1 else None
        self._min_p = request.min_p
        self._orders = _ORDERS if model.before_top_p is None else (model.before_top_p,)
        #: What rounding can do to the gap between two logprobs.
        self.blur: Floats = np.array([[noise.allowed(row)] for row in rows])
        self._most_blur = np.maximum(self.blur, noise.cap)

        self.weights = self.tempered(self.logprobs, self.temperature)
        # A token near the end of the list may be overtaken by any number that are not listed.
        self.core = self._kept(self.logprobs, -self.blur) & (
            self.logprobs - self.blur > self.logprobs[:, -1:]
        )
        self.possible = self._kept(self.logprobs, self._most_blur)
        drawn = np.array([[row.logprob] for row in rows])
        outlier = np.maximum(self.blur, noise.cap * (1 if noise.is_precise else _CAPS_OF_AN_OUTLIER))
        conceivable = self.tempered(drawn + outlier, self.temperature) * self._size > _NEVER
        #: Whether the token that was drawn is one that no rounding lets the sampler draw.
        self.ruled_out: Mask = ~(self._kept(drawn, outlier) & conceivable)[:, 0]

    def tempered(self, logprobs: Floats, temperature: float) -> Floats:
        """Odds against the best token."""
        return np.exp((logprobs - self.logprobs[:, :1]) / temperature)

    def chance_outside_core(self) -> tuple[Floats, Floats]:
        """The least and the most that it can be."""
        least, most = self._unlisted
        least = least + _sum(self.weights * ~self.core)
        most = most + _sum(self.weights * (self.possible & ~self.core))
        if self._top_k or self._top_p or self._min_p:
            least = np.zeros_like(least)
        core = _sum(self.weights * self.core)
        return least / np.maximum(least + core, _NEVER), most / (most + core)

    def chance_not_greedy(self) -> Floats:
        """The most that the chance can be of a token that is clearly not the best."""
        worse = self.possible & (self.logprobs < self.logprobs[:, :1] - self._most_blur)
        odds = _sum(self.weights * worse) + self._unlisted[1]
        return odds / (1 + odds)

    @cached_property
    def _unlisted(self) -> tuple[Floats, Floats]:
        least, most = self._unlisted_odds(self.temperature, self._top_k)
        return least[:, 0], most[:, 0] * self.possible[:, -1]

    def _unlisted_odds(self, temperature: float, top_k: int | None) -> tuple[Floats, Floats]:
        """Bounds on all unlisted tokens together: their raw mass lies in few of them, or is spread evenly."""
        count = top_k or max(self._size - self.logprobs.shape[1], 1)
        last = np.exp(self.logprobs[:, -1:])
        rest = 1 - np.exp(self.logprobs).sum(axis=1, keepdims=True)
        # The listed logprobs are rounded too, by far less than the logits.
        error = self.blur / 30

        def extremes(mass: Floats) -> Floats:
            mass = np.clip(mass, 0, count * last)
            with np.errstate(divide="ignore", invalid="ignore"):
                lumped = mass / last * self.tempered(self.logprobs[:, -1:], temperature)
                spread = count * self.tempered(np.log(mass / count), temperature)
            return np.nan_to_num(np.stack([lumped, spread]))

        return extremes(rest - error).min(axis=0) * (not top_k), extremes(rest + error).max(axis=0)

    def _kept(self, candidates: Floats, favour: Floats) -> Mask:
        """Whether the sampler keeps each candidate if rounding adds `favour` to its logprob alone."""
        lenient = bool(favour[0, 0] > 0)
        ahead = (self.logprobs[:, None, :] > (candidates + favour)[:, :, None]).sum(axis=2)
        # Marked down, a token is behind itself.
        kept: Mask = ahead - (not lenient) < (self._top_k or self._size)
        if self._min_p:
            kept = kept & self._above_min_p(candidates + favour, lenient)
        if self._top_p is None:
            return kept
        by_order = []
        for order in self._orders:
            temperature = self.temperature if "temperature" in order else 1.0
            own, weights = self.tempered(candidates, temperature), self.tempered(self.logprobs, temperature)
            sums = np.pad(weights.cumsum(axis=1), ((0, 0), (1, 0)))
            before = np.take_along_axis(sums, ahead, axis=1) - own * (not lenient)
            total = self._total(weights, temperature, self._top_k if "top_k" in order else None, lenient)
            others = np.maximum(total - before, own) * np.exp(favour / temperature)
            by_order.append(before * (1 - self._top_p) < others * self._top_p)
        return np.asarray(kept & (np.any(by_order, axis=0) if lenient else np.all(by_order, axis=0)))

    def _above_min_p(self, logprobs: Floats, lenient: bool) -> Mask:
        """An engine whose order is unknown may apply it before the temperature."""
        temperatures = [self.temperature if "temperature" in order else 1.0 for order in self._orders]
        least = (max if lenient else min)(temperatures) * np.log(self._min_p or 0.0)
        return np.asarray(logprobs - self.logprobs[:, :1] >= least)

    def _total(self, weights: Floats, temperature: float, top_k: int | None, lenient: bool) -> Floats:
        """The most, or the least, that the odds can add up to when top-p measures them."""
        inside = np.broadcast_to(np.arange(weights.shape[1]) < (top_k or self._size), weights.shape)
        if lenient and top_k:
            # Some engines keep all that tie with the last of the top k.
            inside = self.logprobs >= self.logprobs[:, :top_k][:, -1:] - self._most_blur
        if self._min_p and not lenient:
            # Some engines apply min-p first.
            inside = inside & self._above_min_p(self.logprobs - self.blur, lenient)
        unlisted = self._unlisted_odds(temperature, top_k)[lenient]
        total: Floats = _sum(weights * inside)[:, None] + unlisted * inside[:, -1:]
        return total


def _sum(values: Floats) -> Floats:
    return np.asarray(values.sum(axis=1))

"""A row's keys and values, and the prompts that are kept for later requests."""

from collections import deque
from collections.abc import Sequence
from typing import Any

# A cache grows by this many entries more than it needs, so that few steps copy it.
_HEADROOM = 64
# Two full batches of short prompts. At SmolLM2-135M's 46 kB a token in float32, this is 190 MB.
_REMEMBERED_TOKENS = 4096


class Cache:
    """As in real engines, a rollback only shortens it: the entries stay until they are overwritten."""

    def __init__(self) -> None:
        #: The token that each live entry was computed from.
        self.tokens: list[int] = []
        #: [capacity, layer, key or value, head, head size]
        self.entries: Any = None

    def __len__(self) -> int:
        return len(self.tokens)

    def append(self, tokens: Sequence[int], entries: Any) -> None:
        start, end = len(self), len(self) + len(tokens)
        if self.entries is None or end > len(self.entries):
            grown = entries.new_zeros((end + _HEADROOM, *entries.shape[1:]))
            if start:
                grown[:start] = self.entries[:start]
            self.entries = grown
        self.entries[start:end] = entries
        self.tokens += tokens

    def truncate(self, length: int) -> None:
        del self.tokens[length:]

    def copy(self, length: int) -> "Cache":
        copy = Cache()
        if length:
            copy.append(self.tokens[:length], self.entries[:length])
        return copy

    def shared_length(self, tokens: Sequence[int]) -> int:
        pairs = enumerate(zip(self.tokens, tokens, strict=False))
        return next((index for index, (own, other) in pairs if own != other), min(len(self), len(tokens)))


class PrefixCache:
    """The whole blocks of the latest prompts."""

    def __init__(self, block_size: int) -> None:
        self.block_size = block_size
        self.kept: deque[Cache] = deque()

    def recall(self, tokens: Sequence[int]) -> Cache:
        """A new cache that holds as much of `tokens` as is known."""
        best = max(self.kept, key=lambda cache: cache.shared_length(tokens), default=Cache())
        return best.copy(self._whole_blocks(best.shared_length(tokens)))

    def remember(self, cache: Cache) -> None:
        length = self._whole_blocks(len(cache))
        if length > max((kept.shared_length(cache.tokens) for kept in self.kept), default=0):
            self.kept.append(cache.copy(length))
        while sum(map(len, self.kept)) > _REMEMBERED_TOKENS:
            self.kept.popleft()

    def _whole_blocks(self, length: int) -> int:
        return length - length % self.block_size

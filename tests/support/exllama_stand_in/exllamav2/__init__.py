"""A stand-in for ExLlamaV2 0.3.2, which needs a GPU. It decodes on the reference decoder.

STAND_IN_FAULT plants one of that decoder's faults, and STAND_IN_DRAFT_CACHE gives the drafter a cache of so
many tokens, which overflows. Unlike the engine, it rejects the arguments that it does not know.
"""

import functools

import torch

from specparity.backends.reference.model import Model

__version__ = "0.3.2"
_load = functools.cache(Model)


class ExLlamaV2Config:
    __slots__ = ("max_input_len", "max_seq_len", "no_flash_attn", "no_graphs", "reference", "vocab_size")

    def __init__(self, model_dir):
        self.reference = _load(model_dir, "float32", "cpu")
        self.vocab_size, self.max_seq_len = self.reference.size, self.reference.context_length
        self.max_input_len = 2048

    def arch_compat_overrides(self):
        return


class ExLlamaV2Tokenizer:
    def __init__(self, config):
        self._config = config

    def get_vocab_size(self):
        return self._config.vocab_size

    def decode(self, ids):
        return [self._config.reference.checkpoint.decode(row, special_tokens=False) for row in ids.tolist()]


class ExLlamaV2Cache:
    def __init__(self, model, max_seq_len=-1, lazy=False):
        assert lazy or model.loaded
        self.max_seq_len, self.current_seq_len, self.tokens = max_seq_len, 0, []


class ExLlamaV2Cache_TP(ExLlamaV2Cache):  # noqa: N801
    def __init__(self, model, base=ExLlamaV2Cache, max_seq_len=-1):
        super().__init__(model, max_seq_len)


ExLlamaV2Cache_Q4 = ExLlamaV2Cache_Q6 = ExLlamaV2Cache_Q8 = ExLlamaV2Cache


class ExLlamaV2:
    def __init__(self, config):
        self.config, self.loaded = config, False

    def load(self, gpu_split=None):
        self.loaded = True

    def load_autosplit(self, cache):
        self.loaded = True

    def load_tp(self, gpu_split=None, expect_cache_tokens=0, expect_cache_base=None):
        self.loaded = True

    def forward(self, input_ids, cache=None, preprocess_only=False):
        """It writes over whatever pages a generator has in the cache."""
        cache.tokens = cache.tokens[: cache.current_seq_len] + input_ids[0].tolist()
        cache.current_seq_len = len(cache.tokens)
        assert cache.current_seq_len <= cache.max_seq_len
        if preprocess_only:
            return None
        with torch.no_grad():
            logits = self.config.reference.module(torch.tensor([cache.tokens])).logits
        return padded(logits[:, -input_ids.shape[1] :])


def padded(logits):
    """The padding holds rubbish, which would win if it were not cut off."""
    return torch.nn.functional.pad(logits, (0, 32), value=99.0)

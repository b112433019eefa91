"""The stand-in parsers read only text, and the real import takes seconds."""

from types import SimpleNamespace as PreTrainedTokenizerFast

__all__ = ["PreTrainedTokenizerFast"]

"""Stands in for TensorRT-LLM, which needs a GPU: its API and its quirks, on the reference decoder.

STAND_IN_RELEASE picks "1.0", "1.2" or "dev". STAND_IN_FAULT plants "unk-replay", "dies", or a fault of the
reference decoder. STAND_IN_WITHOUT takes away `Class.attribute` or a class, as a later release might.
"""

import os

from . import llmapi
from .llmapi import LLM, SamplingParams
from .release import VERSION as __version__  # noqa: N811

__all__ = ["LLM", "SamplingParams", "__version__"]

for _path in os.environ.get("STAND_IN_WITHOUT", "").split():
    _owner, _, _name = _path.rpartition(".")
    delattr(getattr(llmapi, _owner) if _owner else llmapi, _name)

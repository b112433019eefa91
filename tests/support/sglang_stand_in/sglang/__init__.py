"""A stand-in for SGLang, which needs a GPU. It decodes on the reference decoder.

STAND_IN_RELEASE chooses 1.0.1 or 0.5.9, and STAND_IN_FAULT plants one of the reference decoder's faults.
"""

import os

from .srt.entrypoints.engine import Engine

__all__ = ["Engine"]


def __getattr__(name):
    if name != "__version__":
        raise AttributeError(name)
    return os.environ.get("STAND_IN_RELEASE", "1.0.1")

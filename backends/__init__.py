"""How to talk to an engine. These names are what an adapter is written against.

Workers import this package by path, under another interpreter, so its imports are relative and
need only the standard library.
"""

from .errors import RefusedError, UsageError
from .protocol import Backend
from .search import SearchSpace
from .values import (
    Choice,
    Counters,
    Distribution,
    EngineInfo,
    Failure,
    Generation,
    Message,
    ModelInfo,
    Request,
    Setup,
    Spec,
    TokenScore,
    Vocabulary,
)

__all__ = [
    "Backend",
    "Choice",
    "Counters",
    "Distribution",
    "EngineInfo",
    "Failure",
    "Generation",
    "Message",
    "ModelInfo",
    "RefusedError",
    "Request",
    "SearchSpace",
    "Setup",
    "Spec",
    "TokenScore",
    "UsageError",
    "Vocabulary",
]

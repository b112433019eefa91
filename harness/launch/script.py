"""What specparity needs in order to start a user's server."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class LaunchScript:
    #: The backend that runs it.
    backend: str
    model: str
    dtype: str | None = None
    #: For `vllm serve MODEL ...`, without speculation, the dtype and the options that specparity sets.
    #: For SGLang, the flags that `options` cannot hold.
    arguments: tuple[str, ...] | None = None
    #: The same for the other engines, as their backends take it.
    options: Mapping[str, Any] = field(default_factory=dict)
    speculative_config: Mapping[str, Any] | None
    env: Mapping[str, str]
    #: Inherited variables that the server must not get.
    unset: tuple[str, ...] = ()
    #: Absolute: where relative paths are meant.
    folder: str = ""
    #: The interpreter that the script implies, if it exists here.
    python: str | None = None
    #: What was dropped or assumed, a sentence each.
    notes: tuple[str, ...] = field(default=(), compare=False)
    #: A sentence on what the input was taken for.
    read_as: str = field(default="", compare=False)

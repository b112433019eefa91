"""Builds the models that are asked for by description, in a worker. The gguf package is imported late."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import UsageError

FILE_NAME = "model.gguf"


class GgufBuilder:
    def __init__(self) -> None:
        if find_spec("gguf") is None:
            raise UsageError(
                "Building a GGUF model needs the gguf package. Install specparity's `llama-cpp` extra "
                "(in a clone: pip install '.[llama-cpp]'), or give GGUF files of your own."
            )

    def tiny_model(self, folder: str, name: str) -> None:
        from .tiny import write_tiny_model

        write_tiny_model(Path(folder, FILE_NAME), name)

    def noisy_copy(self, folder: str, model: str, error_rate: float, options: Mapping[str, Any]) -> None:
        from .noisy_copy import write_noisy_copy

        write_noisy_copy(Path(folder, FILE_NAME), model, error_rate)

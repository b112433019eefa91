"""A target or a drafter, as its config and its headers describe it."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from specparity.backends import UsageError
from specparity.cases.limits import LARGEST_INTEGER
from specparity.config import expand_home
from specparity.doctor.files import DamagedError, Files, Folder
from specparity.doctor.weights import Tensors, Weights, read_weights

# Multimodal models and the speculators format keep the language model's settings one level down.
_NESTED = ("text_config", "llm_config", "language_config", "transformer_layer_config")
_OTHER_CONFIGS = (".gguf", "params.json")


class ModelFiles:
    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name = name
        self.files = open_files(name, options)
        try:
            self.config = self.files.read_json("config.json")
        except DamagedError as error:
            raise UsageError(f"{error} {error.problem.advice}") from None
        if not self.config and not any(file.endswith(_OTHER_CONFIGS) for file in self.files.listing()):
            raise UsageError(
                f"{name} has no config.json, or an empty one. Give the folder that holds the model."
            )
        self.settings = dict(self.config)
        for key in _NESTED:
            self.settings |= {k: v for k, v in section(self.config, key).items() if v is not None}
        self.width = self.number("hidden_size", "n_embd", "d_model")
        self.depth = self.number("num_hidden_layers", "n_layer", "num_layers")
        self.vocab_size = self.number("vocab_size")

    def number(self, *keys: str) -> int | None:
        return next(filter(is_size, map(self.settings.get, keys)), None)

    @property
    def family(self) -> str:
        """Its architectures and model types in lower case, to search in."""
        names = (
            self.config.get("architectures"),
            self.config.get("model_type"),
            self.settings.get("model_type"),
        )
        return str(names).lower()

    @cached_property
    def weights(self) -> Weights:
        return read_weights(self.files)

    @property
    def tensors(self) -> Tensors | None:
        return self.weights.tensors


def open_files(name: str, options: Mapping[str, Any]) -> Files:
    path = Path(expand_home(name), str(options.get("subfolder") or ""))
    if name and os.path.isdir(path):  # noqa: PTH112
        if not os.access(path, os.R_OK | os.X_OK):
            raise UsageError(f"Cannot read the folder {name}. Check its permissions.")
        return Folder(name, path)
    if os.path.isfile(path):  # noqa: PTH113
        if path.suffix == ".gguf":
            return Folder(name, path)
        raise UsageError(f"{name} is a file. Give the folder that holds the model's config.json.")
    if not name or path.is_absolute() or name.startswith(".") or name.count("/") > 1 or len(name.split()) > 1:
        raise UsageError(f"There is no model folder {name!r}. Give a folder, or a name on the hub.")
    from specparity.doctor.hub import Repository

    return Repository(name, options)


def section(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """A nested object of a config. Anything else there counts as an empty one."""
    found: Any = settings
    for key in keys:
        found = found.get(key) if isinstance(found, Mapping) else None
    return found if isinstance(found, dict) else {}


def is_size(value: object) -> bool:
    return type(value) is int and 0 <= value <= LARGEST_INTEGER


def items(settings: Mapping[str, Any], key: str) -> list[Any]:
    value = settings.get(key)
    return value if isinstance(value, list) else []

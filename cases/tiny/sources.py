"""The config of a checkpoint that a tiny model is modelled on. No other file is read, and no code is run."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from specparity.backends.checkpoint import Checkpoint
from specparity.backends.errors import UsageError, summarise

from .names import is_location

# A real one is a few kilobytes, or a megabyte with a list of quantised modules.
_LARGEST_CONFIG = 1 << 24


def read_config(source: str, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if `source` can only be an architecture's name."""
    # A shell expands no ~ after a prefix, and Path would drop a leading ./ that marks a folder.
    source = os.path.expanduser(source)  # noqa: PTH111
    path = Path(source)
    if not is_location(source) and not (path / "config.json").is_file():
        return None
    if path.is_dir():
        path = path / options.get("subfolder", "") / "config.json"
    elif not path.exists() and path.suffix != ".json":
        path = Checkpoint(source, options).folder / "config.json"
    try:
        with path.open("rb") as file:
            settings = json.loads(file.read(_LARGEST_CONFIG), object_hook=_special_float)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise _not_a_config(path, summarise(error)) from error
    if not isinstance(settings, dict) or not isinstance(settings.get("model_type"), str):
        raise _not_a_config(path, "it has no model_type")
    return settings


def _special_float(value: dict[str, Any]) -> Any:
    """transformers writes an infinity as {"__float__": "Infinity"}."""
    return float(value["__float__"]) if value.keys() == {"__float__"} else value


def _not_a_config(path: Path, reason: str) -> UsageError:
    return UsageError(
        f"Cannot read {path} as a model's config: {reason}. "
        "After tiny: comes an architecture, a name on the hub, a model's folder or its config.json."
    )

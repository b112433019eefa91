"""Engine options as the flags of `vllm serve`."""

import json
from collections.abc import Mapping
from typing import Any


def as_flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for key, value in options.items():
        name = key.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{name}" if value else f"--no-{name}")
        else:
            flags += [f"--{name}", value if isinstance(value, str) else json.dumps(value)]
    return flags

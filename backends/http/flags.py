"""Engine options as the flags of a server's command line."""

import json
from collections.abc import Mapping
from typing import Any


def as_flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for key, value in options.items():
        flags.append(flag_name(key, value))
        if not isinstance(value, bool):
            flags.append(value if isinstance(value, str) else json.dumps(value))
    return flags


def flag_name(key: str, value: Any) -> str:
    return ("--no-" if value is False else "--") + key.lstrip("-_").replace("_", "-")

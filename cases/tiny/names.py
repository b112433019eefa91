"""Reads what follows `tiny:`. The harness and the worker both do, so it needs no transformers."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from specparity.backends.errors import UsageError, did_you_mean

ROPE_KINDS = ("dynamic", "yarn", "llama3", "longrope", "linear")
# A prompt, a draft and the token after it must fit.
SHORTEST_CONTEXT = 4
#: Marks the folder of a `script:` model, and says what it recites.
SCRIPT_FILE = "script.json"
_KEY = re.compile(r",\s*([\w.-]+)=")


@dataclass(frozen=True)
class Recipe:
    source: str
    """An architecture, a name on the hub, a folder or a config file."""
    context: int | None = None
    rope: str | None = None
    overrides: dict[str, Any] = field(default_factory=dict)


def parse_name(name: str) -> Recipe:
    first = _KEY.search(name)
    source, rest = (name[: first.start()], name[first.start() :]) if first else (name, "")
    if not source or ("," in source and not is_location(source)):
        raise UsageError(
            f"Cannot read tiny:{name}. Write tiny:ARCH, then any ,KEY=VALUE: tiny:gpt2,context=32."
        )
    settings: dict[str, Any] = {}
    while key := _KEY.match(rest):
        settings[key[1].replace("-", "_")], rest = _value(key[1], rest[key.end() :])
    if rest:
        raise UsageError(f"In tiny:{name}, {rest!r} is not ,KEY=VALUE.")
    context, rope = settings.pop("context", None), settings.pop("rope", None)
    if context is not None and (type(context) is not int or context < SHORTEST_CONTEXT):
        raise UsageError(f"context is a number of tokens, at least {SHORTEST_CONTEXT}, not {context!r}.")
    if rope is not None and rope not in ROPE_KINDS:
        raise UsageError(
            f"There is no rope={rope}.{did_you_mean(str(rope), ROPE_KINDS)} "
            f"The kinds are {', '.join(ROPE_KINDS)}."
        )
    return Recipe(source, context, rope, settings)


def is_location(source: str) -> bool:
    """Whether it cannot be an architecture's name."""
    return bool(re.search(r"[/\\]|^[.~]|\.json$", source))


def _value(key: str, text: str) -> tuple[Any, str]:
    """JSON, which may hold commas, or else a bare word; and the text after it."""
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError) as error:
        if text.startswith(("[", "{", '"')):
            raise UsageError(f"The value of {key} is not JSON: {error}. Quote it for the shell.") from error
    else:
        if text[end : end + 1] in ("", ","):
            return value, text[end:]
    word = text.partition(",")[0]
    if not word:
        raise UsageError(f"{key}= needs a value.")
    return {"True": True, "False": False, "None": None}.get(word, word), text[len(word) :]

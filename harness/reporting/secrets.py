"""Which settings must stay out of reports and commands."""

import re
from collections.abc import Mapping
from typing import Any

# The short words only as whole ones, so that HF_TOKEN is a secret and max_num_batched_tokens is not.
_SECRET_NAME = re.compile(r"(^|[_.-])(token|key|auth)($|[_.-])|apikey|secret|passw|credential", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"://[^/\s]*@|bearer\s|authorization", re.IGNORECASE)
_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s"'\\])+"""
# An assignment with its one value, or a flag with all of its values.
_SETTING = re.compile(
    rf"(?P<assigned>(?<![\w.-])[\w.-]+=)(?P<value>{_WORD})|(?P<flag>--[\w.-]+)(?P<values>(?:[\s\\]+(?!-){_WORD})+)"
)


def is_secret(name: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(is_secret(str(key), item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return any(is_secret(name, item) for item in value)
    named_so = not isinstance(value, bool | None) and bool(_SECRET_NAME.search(name))
    return named_so or bool(_SECRET_VALUE.search(str(value)))


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: "<hidden>" if is_secret(name, value) else value for name, value in settings.items()}


def without_secret_words(command: str) -> str:
    """A command line with the values of `--api-key X`, `HF_TOKEN=X` and their like taken out."""

    def hide(match: re.Match[str]) -> str:
        name = match["assigned"] or f"{match['flag']} "
        return f"{name}hidden" if is_secret(name[:-1], match["value"] or match["values"]) else match[0]

    return _SETTING.sub(hide, command)

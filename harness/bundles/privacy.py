"""Keeps secrets and the home folder out of everything that a bundle holds."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from specparity.backends.repro import HOME_MARK
from specparity.reporting.secrets import is_secret, without_secret_words

HIDDEN = "<hidden>"
# A token id or a count is no secret, though `forced_eos_token_id` is named like one.
_SMALL_NUMBER = re.compile(r"-?[\d.]{1,6}")
# Shorter values, such as "true", are words in any log.
_SHORTEST_TRACED = 6
_CREDENTIALS = re.compile(r"(?<=://)[^/\s@\"']+(?=@)|\b(?:hf_|sk-|ghp_)[\w-]{16,}")
_IN_HEADERS = re.compile(
    r"""((?:bearer|api.?key["']?:|authorization["']?: *["']?basic) *["']?)[^\s"']+""", re.I
)
_ANY_HOME = re.compile(r"(?<![\w.-])(?:/home/|/Users/|[A-Z]:\\+Users\\+)[^/\\\s\"']+")


def _is_secret(name: str, value: Any) -> bool:
    text = str(value)
    in_query = "://" in text and without_secret_words(text) != text
    return not _SMALL_NUMBER.fullmatch(text) and (is_secret(name, value) or in_query)


class Redactor:
    """Learns a secret where it is a setting, and then hides it wherever else it is quoted."""

    def __init__(self) -> None:
        self._secrets = {value for name, value in os.environ.items() if _is_secret(name, value)}
        homes = {str(home) for home in (Path.home(), Path.home().resolve()) if home.name}
        spellings = sorted(homes | {json.dumps(home)[1:-1] for home in homes}, key=len, reverse=True)
        self._home = re.compile(rf"(?:{'|'.join(map(re.escape, spellings)) or '(?!)'})(?![\w-])")
        #: The names of the settings that were left out.
        self.withheld: list[str] = []

    def settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Without the secret ones, at any depth."""
        return {
            name: self.settings(value) if isinstance(value, Mapping) else value
            for name, value in settings.items()
            if isinstance(value, Mapping) or not self._withholds(str(name), value)
        }

    def arguments(self, words: Sequence[str]) -> Iterator[str]:
        """A command line without its secret flags."""
        starts = [index for index, word in enumerate(words) if index == 0 or word.startswith("--")]
        for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
            flag, _, attached = words[start].partition("=")
            if not self._withholds(flag, [_parsed(value) for value in (attached, *words[start + 1 : end])]):
                yield from words[start:end]

    def data(self, value: Any) -> Any:
        """Whatever is to be sent again. Only what is surely private changes."""
        return map_strings(value, self._text)

    def prose(self, text: str) -> str:
        """A log or a message, which is only read, so that whatever looks private can go."""
        text = _IN_HEADERS.sub(rf"\1{HIDDEN}", without_secret_words(self._text(text)))
        return _ANY_HOME.sub(HOME_MARK, text)

    def _text(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, HIDDEN) if len(secret) >= _SHORTEST_TRACED else text
        return _CREDENTIALS.sub(HIDDEN, self._home.sub(HOME_MARK, text))

    def _withholds(self, name: str, value: Any) -> bool:
        found = {str(leaf) for key, leaf in leaves(name, value) if leaf != "" and _is_secret(key, leaf)}
        self._secrets |= found | {secret.rpartition(" ")[2] for secret in found}
        if found and name not in self.withheld:
            self.withheld.append(name)
        return bool(found)


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map_strings(item, change) for item in value)
    return change(value) if isinstance(value, str) else value


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each single value inside a setting, with the nearest name above it."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(str(key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(name, item)
    else:
        yield name, value


def _parsed(word: str) -> Any:
    try:
        return json.loads(word) if word.startswith("{") else word
    except ValueError:
        return word

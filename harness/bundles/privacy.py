"""What a bundle needs beyond the usual redaction: secrets are left out, and so is the home folder."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from specparity.backends import Setup
from specparity.backends.redaction import Redactor, is_harmless, is_secret, named_arguments
from specparity.backends.repro import HOME_MARK

_ANY_HOME = re.compile(r"(?<![\w.-])(?:/home/|/Users/|[A-Z]:\\+Users\\+)[^/\\\s\"']+")
_LIKE_A_KEY = re.compile(r"[\w.+/=-]{16,}")
_LIKE_A_PLACE = re.compile(r"(/|[A-Z]:\\|\w+://)[^\n]*")
_ESCAPE = re.compile(r"\\(?:u([\da-fA-F]{4})|x([\da-fA-F]{2})|[nrt])")
_TOKEN_LIST = re.compile(r"((?:ids|tokens|prompt)\W{1,12})-?\d+(?:, *-?\d+)+")
# In letters and digits. A log cuts a prompt short, so parts count. Less than the least is in any log.
_QUOTED_PART, _LEAST_QUOTED = 16, 5
_OTHER_REQUEST = "<a line that quotes a request which is not in the bundle>"


class BundleRedactor(Redactor):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        homes = {str(home) for home in (Path.home(), Path.home().resolve()) if home.name}
        spellings = sorted(homes | {json.dumps(home)[1:-1] for home in homes}, key=len, reverse=True)
        self._home = re.compile(rf"(?:{'|'.join(map(re.escape, spellings)) or '(?!)'})(?![\w-])")
        #: The names of the credentials that were left out.
        self.withheld: dict[str, None] = {}
        #: The names of the other variables that were left out. A fault may need them.
        self.unknown_variables: list[str] = []
        #: The prompts and outputs of the user's requests, by whether the bundle holds them.
        self.own_texts: list[str] = []
        self.other_texts: Callable[[], Iterable[str]] | None = None

    def settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Without the secret ones, at any depth."""
        return {
            name: self.settings(value) if isinstance(value, Mapping) else value
            for name, value in settings.items()
            if isinstance(value, Mapping) or not self._withholds(str(name), value)
        }

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        env = self.settings(env)
        self.unknown_variables += [name for name, value in env.items() if not is_harmless(name, value)]
        return {name: value for name, value in env.items() if name not in self.unknown_variables}

    def arguments(self, words: Sequence[str]) -> tuple[str, ...]:
        """A command line without its secret flags."""
        flags = named_arguments(words).items()
        return tuple(words[at] for places, flag in flags if not self._withholds(*flag) for at in places)

    def paths(self, value: Any) -> Any:
        """Settings and names, with a mark in place of the home folder."""
        return map_strings(value, lambda text: self._home.sub(HOME_MARK, text))

    def output(self, value: Any) -> Any:
        return map_strings(self.paths(value), self.known)

    def prose(self, text: str) -> str:
        return _ANY_HOME.sub(HOME_MARK, self.paths(super().prose(text)))

    def log(self, text: str) -> str:
        """An engine's words, which may quote any request of the run."""
        if text and self.other_texts and any(self.other_texts()):
            whole, own = _letters(text), _letters("\n".join(self.own_texts))
            offered = {whole[at : at + _QUOTED_PART] for at in range(len(whole))}
            quoted = {
                part
                for part in _parts(self.other_texts())
                if (part in offered if len(part) == _QUOTED_PART else part in whole) and part not in own
            }
            pairs = ((line, _letters(line)) for line in text.split("\n"))
            lines = (_OTHER_REQUEST if any(part in bare for part in quoted) else line for line, bare in pairs)
            text = _TOKEN_LIST.sub(r"\1...", "\n".join(lines))
        return self.prose(text)

    def config(self, value: Any, name: str = "") -> Any:
        """A model's config, in which `image_token` and `key_norm` are no secrets and must stay."""
        if isinstance(value, dict):
            kept = {key: item for key, item in value.items() if not _is_credential(key, item)}
            return {key: self.config(item, key) for key, item in kept.items()}
        if isinstance(value, list):
            return [self.config(item, name) for item in value]
        is_place = isinstance(value, str) and _LIKE_A_PLACE.fullmatch(value) and "template" not in name
        return self.prose(value) if is_place else value

    def _withholds(self, name: str, value: Any) -> bool:
        if secret := is_secret(name, value):
            self.learn({name: value})
            self.withheld[name] = None
        return secret


def _is_credential(name: str, value: Any) -> bool:
    """With a small number for its value, only a name that leaves no doubt counts as a secret."""
    if not isinstance(value, str):
        return False
    return is_secret(name, 1) or (is_secret(name, value) and bool(_LIKE_A_KEY.fullmatch(value)))


def _letters(text: str) -> str:
    """The same for a text however a log has quoted it."""
    unescaped = _ESCAPE.sub(lambda found: chr(int(found[1] or found[2] or "20", 16)), text)
    return re.sub(r"[\W_]+", "", unescaped)


def _parts(texts: Iterable[str]) -> Iterator[str]:
    for line in (_letters(line) for text in texts for line in (text, *text.split("\n"))):
        if len(line) >= _LEAST_QUOTED:
            yield from (
                line[at : at + _QUOTED_PART] for at in range(0, len(line) - _QUOTED_PART, _QUOTED_PART)
            )
            yield line[-_QUOTED_PART:]


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map_strings(item, change) for item in value)
    return change(value) if isinstance(value, str) else value

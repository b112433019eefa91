"""What a bundle needs beyond the usual redaction: secrets are left out, and so is the home folder."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from specparity.backends import Setup
from specparity.backends.redaction import Redactor, is_harmless, is_secret, named_arguments
from specparity.backends.repro import HOME_MARK

_ANY_HOME = re.compile(r"(?<![\w.-])(?:/home/|/Users/|[A-Z]:\\+Users\\+)[^/\\\s\"']+")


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

    def _withholds(self, name: str, value: Any) -> bool:
        if secret := is_secret(name, value):
            self.learn({name: value})
            self.withheld[name] = None
        return secret


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map_strings(item, change) for item in value)
    return change(value) if isinstance(value, str) else value

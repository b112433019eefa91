"""What a format's reader is given, and what it returns."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import msgspec

from specparity.backends import UsageError
from specparity.launch.containers import Container
from specparity.launch.files import read_named_file
from specparity.launch.scanner import NAME, unescape
from specparity.launch.state import State
from specparity.launch.unknowns import Place, known
from specparity.launch.yaml_text import yaml_documents

_T = TypeVar("_T")
_YAML_START = re.compile(r"""(?:[ \t]*(?:#.*)?\n)*[ \t]*(?:---\s|(?:- )?[\w.-]+:\s|\[?\s*\{\s*")""")
_ENV_LINE = re.compile(
    rf"""(?m)^[ \t]*(?:export +)?({NAME})[ \t]*=[ \t]*(?:'([^']*)'|"((?:[^"\\]|\\.)*)"|(.*))"""
)


class Service(NamedTuple):
    #: Empty if the file can hold only one.
    name: str
    place: Place
    state: State
    #: A script's text, a command's words, or a container.
    command: str | list[str] | Container
    notes: Sequence[str] = ()


@dataclass
class LaunchFile:
    name: str
    text: str
    #: Of the user's shell.
    state: State

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    @cached_property
    def documents(self) -> list[Any]:
        """None, unless it is YAML or JSON."""
        is_named = self.suffix in (".yml", ".yaml", ".json")
        if not (is_named or _YAML_START.match(self.text)):
            return []
        try:
            documents = yaml_documents(self.text, self.name)
        except UsageError:
            if is_named or re.search(r"(?m)^\s*(services|apiVersion|command|image):", self.text):
                raise
            return []
        return [document for document in documents if isinstance(document, dict | list)]

    @property
    def mapping(self) -> dict[str, Any]:
        return next((document for document in self.documents if isinstance(document, dict)), {})

    def place(self, pattern: str = "") -> Place:
        """The first line that has the pattern."""
        found = re.search(pattern, self.text, re.MULTILINE)
        return Place(self.name, self.text.count("\n", 0, found.end() if found else 0) + 1)

    def in_its_folder(self) -> State:
        state = self.state.copy()
        state.variables["PWD"] = state.path(str(PurePath(self.name).parent))
        return state


def typed(value: object, kind: type[_T], place: Place, what: str) -> _T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise place.error(f"{what} is not as its format requires: {error}. Correct it.") from None


def split_words(text: str, place: Place) -> list[str]:
    """By the shell's quoting alone. People leave a script's backslashes in such a command."""
    try:
        return shlex.split(re.sub(r"(?<!\S)\\\s", " ", text))
    except ValueError:
        raise place.error("A quote in this command is never closed. Close it.") from None


def read_env_file(
    name: str, state: State, place: Place, expand: Callable[[str, dict[str, str]], str] = lambda text, _: text
) -> dict[str, str]:
    """`expand` gets each value that is not in single quotes, and the variables above it."""
    variables: dict[str, str] = {}
    for key, single, double, bare in _ENV_LINE.findall(known(read_named_file(name, state, place))):
        variables[key] = single or expand(unescape(double) or re.sub(r"\s#.*", "", bare).strip(), variables)
    return variables

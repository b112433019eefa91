"""What a shell would know at one point of a script."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from specparity.launch.syntax import Node
from specparity.launch.unknowns import blank_unset, first_hole, is_unknown

Value = str | tuple[str, ...]
# True or False, or a hole where only running the script would tell.
Status = bool | str

# Kept among the variables, under names that no script can use, so that branches merge them alike.
OUTPUT = "<output>"
DOUBT = "<doubt>"  # a hole for something unread that may have changed any variable
VIRTUAL_ENV = "<virtual environment>"
ARGUMENTS = "@"
_FILE = "<file>"


@dataclass
class State:
    variables: dict[str, Value]
    exported: set[str]
    functions: dict[str, Node] = field(default_factory=dict)
    assigned: set[str] = field(default_factory=set)
    export_all: bool = False

    @classmethod
    def starting_with(cls, environ: Mapping[str, str], folder: str) -> "State":
        return cls({**environ, "PWD": folder, ARGUMENTS: (), "-": "hB"}, set(environ))

    def copy(self) -> "State":
        return replace(
            self,
            variables=dict(self.variables),
            exported=set(self.exported),
            functions=dict(self.functions),
            assigned=set(self.assigned),
        )

    def items(self, name: str) -> tuple[str, ...]:
        value = self.variables.get(name, ())
        return (value,) if isinstance(value, str) else value

    def text(self, name: str) -> str:
        return "".join(self.items(name)[:1])

    def assign(self, name: str, value: Value) -> None:
        self.variables[name] = value
        self.assigned.add(name)
        if self.export_all:
            self.exported.add(name)

    def append(self, name: str, text: str) -> None:
        self.variables[name] = self.text(name) + text

    def environment(self) -> dict[str, str]:
        return {
            name: value
            for name, value in self.variables.items()
            if name in self.exported and isinstance(value, str)
        }

    def path(self, name: str) -> str:
        path = str(PurePath(self.text("PWD"), name))
        return first_hole(path) or os.path.normpath(path)

    def written(self, name: str) -> str | None:
        """What the script would have put in this file by now, if anything."""
        key = _FILE + self.path(name)
        return self.text(key) if key in self.variables else None

    def write(self, name: str, content: str) -> None:
        self.variables[_FILE + self.path(name)] = content

    def keep_files_of(self, child: "State") -> None:
        self.variables.update((key, value) for key, value in child.variables.items() if key.startswith(_FILE))


def merge(states: Sequence[State], hole: str) -> State:
    """One state for several that may each be the true one: where they disagree, the value is the hole."""
    merged = states[0].copy()
    for other in states[1:]:
        for name in {**merged.variables, **other.variables}:
            same_export = (name in merged.exported) == (name in other.exported)
            if merged.variables.get(name) != other.variables.get(name) or not same_export:
                merged.variables[name] = hole
        merged.exported |= other.exported
        merged.functions = other.functions | merged.functions
    return merged


def negate(status: Status) -> Status:
    return status if isinstance(status, str) else not status


def is_filled(text: str) -> Status:
    """Whether the text is not empty."""
    return text if is_unknown(text) else bool(blank_unset(text))

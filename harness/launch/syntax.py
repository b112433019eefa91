"""The parts of a parsed script."""

from __future__ import annotations

from dataclasses import dataclass

from specparity.launch.unknowns import Place


@dataclass(frozen=True)
class Literal:
    text: str
    quoted: bool


@dataclass(frozen=True)
class Parameter:
    """`${name[index] operator operand}`. The operator of `${#name}` is "length"."""

    name: str
    quoted: bool
    place: Place
    index: Word = ()
    operator: str = ""
    operand: Word = ()


@dataclass(frozen=True)
class Substitution:
    body: Node
    quoted: bool
    place: Place


@dataclass(frozen=True)
class Arithmetic:
    expression: Word
    place: Place


Part = Literal | Parameter | Substitution | Arithmetic
Word = tuple[Part, ...]


@dataclass(frozen=True)
class Assignment:
    name: str
    append: bool
    value: Word | list[Word]


@dataclass
class Redirect:
    """A here-document's target is its body, which is filled in when its line ends."""

    operator: str
    target: Word


@dataclass(frozen=True)
class Command:
    """`assignments` are those before the command's name, and those given to `export` and its like."""

    assignments: list[Assignment]
    words: list[Word]
    redirects: list[Redirect]
    place: Place


@dataclass(frozen=True)
class Test:
    """`[[ words ]]`."""

    words: list[Word]


@dataclass(frozen=True)
class Block:
    body: list[Node]


@dataclass(frozen=True)
class Subshell:
    body: Node


@dataclass(frozen=True)
class Redirected:
    body: Node
    redirects: list[Redirect]


@dataclass(frozen=True)
class Pipeline:
    stages: list[Node]


@dataclass(frozen=True)
class Not:
    body: Node


@dataclass(frozen=True)
class If:
    """Also `a && b` and `a || b`, where the missing branch keeps the condition's status."""

    condition: Node
    then: Node | None
    otherwise: Node | None
    place: Place


@dataclass(frozen=True)
class CaseStatement:
    subject: Word
    arms: list[tuple[list[Word], Node]]
    place: Place


@dataclass(frozen=True)
class While:
    condition: Node
    body: Node
    place: Place


@dataclass(frozen=True)
class For:
    variable: str
    items: list[Word]
    body: Node
    place: Place


@dataclass(frozen=True)
class Function:
    name: str
    body: Node


Node = (
    Command
    | Test
    | Arithmetic
    | Block
    | Subshell
    | Redirected
    | Pipeline
    | Not
    | If
    | CaseStatement
    | While
    | For
    | Function
)


def bare_text(word: Word) -> str:
    """The text of a word with no quotes or expansions, else nothing."""
    match word:
        case (Literal(text, quoted=False),):
            return text
    return ""

"""An adapter's part of a bundle's repro.py.

`Backend.reproducer` returns Python source that drives the engine through the engine's own API, exactly as
the adapter does. The harness wraps it in the rest: it runs each side in a process group of its own, with
`setup.env` and the time limits, ends that group, judges the outputs and sets the exit status.

The source defines, at its top level:

    WAVES                           a list of lists, with one item of any form for each request
    def start(speculative)          loads the engine with or without the spec, and returns a handle
    def generate(engine, wave)      runs one wave together, and returns a dict for each request:
                                    {"ids": [...] or None, "text": str, "finish": str or None}, perhaps with
                                    "usage": int, and for a stream "streamed": a dict of the same kind

and, as far as the engine can, these. What a finding does not need is cut out. Without a function that it
needs, the script exits 2 where it cannot decide.

    def regrets(engine, request, ids)   on the plain engine, after `request` (an item of WAVES): for each of
                                        `ids`, the best logprob there minus its own, after the logits
                                        processors. The list may end early.
    def decode(engine, ids)             their text, without special tokens
    def counters(engine)                (drafted, accepted) so far; called before the first wave and after
                                        the last

It may use `json`, `os`, `sys` and `give_up(reason)`, which exits 2 and is for what is not the engine's
fault. Any exception is a crash. It imports the engine inside its functions, and never specparity. It runs
in the bundle's folder, to which the paths of bundled models are relative. Secrets are already gone from
what `reproducer` is given. Write every value with `constants` or `literal`, never with an f-string.

Keep the code in a module of its own, where linters see it and the adapter can import it too, and return
`constants(WAVES=...) + source_of(module)`.
"""

import ast
import importlib
import inspect
import math
import textwrap
from collections.abc import Collection, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

#: Stands for the user's home folder throughout a bundle. `literal` turns it into the script's HOME.
HOME_MARK = "<home-folder>"
#: Stands in for the mark where a prompt has those very words, which must not become a folder.
MARK_AS_TEXT = "<home-folder, as text>"
_WIDTH = 100
_INDENT = "    "


class Statement(NamedTuple):
    """One at the top level of a source, with the comment above it."""

    node: ast.stmt
    text: str
    #: Empty for one that may do more than define names.
    defines: frozenset[str]
    uses: frozenset[str]

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_data(self) -> bool:
        return isinstance(self.node, ast.Assign | ast.AnnAssign)


def source_of(module: ModuleType, without: Collection[str] = ()) -> str:
    """Its code, after that of the modules which it imports relatively or from specparity.

    Those must stand alone too, and share no name with it. What is `FILLED_IN` is left out, and so
    are the names in `without`.
    """
    parts = []
    for node, text, defines, uses in statements(inspect.getsource(module)):
        if isinstance(node, ast.ImportFrom) and (node.level or (node.module or "").startswith("specparity.")):
            name = "." * node.level + (node.module or "")
            parts.append(source_of(importlib.import_module(name, module.__package__)))
        elif "FILLED_IN" not in defines | uses and defines.isdisjoint(without) and (defines or uses):
            parts.append(f"{text}\n")
    return "".join(parts)


def statements(source: str) -> Iterator[Statement]:
    lines, done = source.split("\n"), 0
    for node in ast.parse(source).body:
        end = node.end_lineno or done
        text, done = "\n".join(lines[done:end]).strip(), end
        names = [name for name in ast.walk(node) if isinstance(name, ast.Name)]
        defines: list[str] = []
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defines = [node.name]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            defines = [name.id for name in names if isinstance(name.ctx, ast.Store)]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            defines = [alias.asname or alias.name.partition(".")[0] for alias in node.names]
        uses = frozenset(name.id for name in names if isinstance(name.ctx, ast.Load))
        yield Statement(node, text, frozenset(defines), uses)


def constants(**values: Any) -> str:
    """One `NAME = value` statement for each."""
    return "".join(f"{name} = {literal(value)}\n" for name, value in values.items())


def literal(value: Any, depth: int = 0) -> str:
    """An expression for JSON-like data, whatever its strings hold. Tuples become lists."""
    if isinstance(value, Mapping):
        items = [f"{literal(key)}: {literal(item, depth + 1)}" for key, item in value.items()]
        return _enclosed("{}", items, depth)
    if isinstance(value, list | tuple):
        return _enclosed("[]", [literal(item, depth + 1) for item in value], depth)
    if isinstance(value, str):
        return " + HOME + ".join(map(repr, value.split(HOME_MARK))).removeprefix("'' + ")
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, int | float | None):
        return repr(value)
    raise TypeError(f"A {type(value).__name__} cannot be written into a script.")


def _enclosed(brackets: str, items: list[str], depth: int) -> str:
    line, indent = ", ".join(items), _INDENT * (depth + 1)
    if len(indent + line) <= _WIDTH and "\n" not in line:
        return brackets[0] + line + brackets[1]
    numbers = all(item.isdigit() for item in items)
    rows = textwrap.wrap(f"{line},", _WIDTH - len(indent)) if numbers else [f"{item}," for item in items]
    return "\n".join([brackets[0], *(indent + row for row in rows), _INDENT * depth + brackets[1]])

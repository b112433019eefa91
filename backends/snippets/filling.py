"""Turns the body of a function into the text of a script. Values go in as literals, and never as code."""

import ast
import inspect
import keyword
import math
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import dropwhile, groupby
from typing import Any

from ..repro import HOME_MARK, MARK_AS_TEXT

# Fewer repeats than this read better written out.
_SHORTEST_RUN = 12
_LONGEST_PERIOD = 32


class Code(str):
    """A value that is source already. It may be several statements."""


def fill(template: Callable[..., Any], **values: Any) -> Code:
    """Its body, with one statement on each line and no annotations.

    Each name in `values` is replaced, and `**NAME` is spelt out as keywords. An `if` that tests nothing but
    such names is decided now.
    """
    source = _joined(inspect.getsource(template))
    source = textwrap.dedent(source.partition("\n")[2])
    source = re.sub(r'(?s)\A""".*?"""\n', "", source)
    while edited := next(_edits(source, values), None):
        source = edited
    for name in (name for name, value in values.items() if value == {}):
        source = re.sub(rf", \*\*{name}\b|\*\*{name}\b(, )?", "", source)

    def replacement(found: re.Match[str]) -> str:
        if found["name"] not in values:
            return found[0]
        value = values[found["name"]]
        indent = re.match(" *", source[source.rfind("\n", 0, found.start()) + 1 :])
        return (
            keywords(value) if found["stars"] else literal(value).replace("\n", f"\n{indent and indent[0]}")
        )

    return Code(re.sub(r"(?P<stars>\*\*)?\b(?P<name>[A-Z][A-Z_]*)\b", replacement, source).strip())


def _joined(source: str) -> str:
    """Undoes the formatter's wrapping."""
    text = ""
    for line in source.split("\n"):
        code = re.sub('"[^"\n]*"|#.*', "", text)
        if sum(map(code.count, "([{")) == sum(map(code.count, ")]}")):
            text += f"\n{line}"
        elif (line := line.strip())[0] in ")]}":
            text = text.removesuffix(",") + line
        else:
            text += line if text[-1] in "([{" else f" {line}"
    return text.strip() + "\n"


def _edits(source: str, values: Mapping[str, Any]) -> Iterator[str]:
    """Each is the source with one `if` decided, or one annotation gone. A template is ASCII."""
    lines = source.split("\n")

    def replaced(node: Any, text: str) -> str:
        start, end = (
            sum(len(line) + 1 for line in lines[: number - 1]) + column
            for number, column in ((node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset))
        )
        return source[:start] + text + source[end:]

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.arg) and node.annotation:
            yield replaced(node, f"{node.arg}\0").replace("\0 = ", "=").replace("\0", "")
        elif isinstance(node, ast.FunctionDef) and node.returns:
            yield replaced(node.returns, "\0").replace(" -> \0", "")
        elif isinstance(node, ast.AnnAssign):
            yield replaced(node.annotation, "\0").replace(": \0", "")
        elif isinstance(node, ast.If | ast.IfExp) and (holds := _decided(node.test, values)) is not None:
            if isinstance(node, ast.IfExp):
                yield replaced(
                    node, ast.get_source_segment(source, node.body if holds else node.orelse) or ""
                )
            else:
                kept = _branch(node, holds, lines)
                yield "\n".join([*lines[: node.lineno - 1], *kept, *lines[node.end_lineno :]]) + "\n"


def _decided(test: ast.expr, values: Mapping[str, Any]) -> bool | None:
    names = {node.id for node in ast.walk(test) if isinstance(node, ast.Name)}
    return bool(eval(ast.unparse(test), dict(values))) if names <= values.keys() else None


def _branch(node: ast.If, holds: bool, lines: list[str]) -> list[str]:
    first_end = node.body[-1].end_lineno or 0
    own = lines[node.lineno - 1 : first_end] if holds else lines[first_end : node.end_lineno]
    head, *rest = list(dropwhile(lambda line: not line, own)) or [""]
    if not holds and head.lstrip().startswith("elif "):
        return [head.replace("elif ", "if ", 1), *rest]
    return [line.removeprefix("    ") for line in rest]


def call(function: str, arguments: Mapping[str, Any]) -> Code:
    return Code(f"{function}({keywords(arguments)})")


def keywords(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={literal(value)}"
        if name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
        else f"**{literal({name: value})}"
        for name, value in values.items()
    )


def literal(value: Any) -> str:
    """An expression on one line for JSON-like data, whatever its strings hold."""
    if isinstance(value, Code):
        return value
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        is_ids = all(type(item) is int for item in value)
        items = list(_runs(value) if is_ids else map(literal, value))
        return items[0][1:] if len(items) == 1 and items[0].startswith("*[") else f"[{', '.join(items)}]"
    if isinstance(value, str):
        parts = (_string(part.replace(MARK_AS_TEXT, HOME_MARK)) for part in value.split(HOME_MARK))
        return ' + os.path.expanduser("~") + '.join(parts).removeprefix('"" + ')
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, int | float | None):
        return repr(value)
    raise TypeError(f"A {type(value).__name__} cannot be written into a script.")


def _string(text: str) -> str:
    """With no run of backticks, which could end the Markdown block around it."""
    escaped = "".join('\\"' if character == '"' else repr(character)[1:-1] for character in text)
    return '"' + escaped.replace("``", r"`\x60") + '"'


def _runs(ids: Sequence[int]) -> Iterator[str]:
    """The items of a list, with long ranges and repeats folded."""
    start = 0
    while start < len(ids):
        rest = ids[start:]
        holds, same = next(groupby(id_ - place for place, id_ in enumerate(rest)))
        counted = len(list(same))
        periods = range(1, min(_LONGEST_PERIOD, len(rest)) + 1)
        length, period = max(
            ((_repeats(rest, size) * size, size) for size in periods), key=lambda run: run[0] - run[1]
        )
        if counted >= _SHORTEST_RUN:
            yield f"*range({holds}, {holds + counted})"
            start += counted
        elif length - period >= _SHORTEST_RUN:
            yield f"*{list(rest[:period])} * {length // period}"
            start += length
        else:
            yield str(rest[0])
            start += 1


def _repeats(ids: Sequence[int], size: int) -> int:
    count = 1
    while ids[count * size : (count + 1) * size] == ids[:size]:
        count += 1
    return count

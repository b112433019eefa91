"""Lays a snippet's parts out as a script, as a test or as a function: imports first, and no long lines."""

import ast
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator

from specparity.backends.snippets import Project, Snippet
from specparity.backends.snippets.filling import keywords, literal

MOST_LINES = 40
# The second is transformers' own limit, and a last resort.
_WIDTH, _WIDEST = 100, 119
_INDENT = "    "
# Every string of a snippet is in double quotes.
_STRING = r'"(?:\\.|[^"\\])*"'
_PIECES = re.compile(rf"{_STRING}|  # .*|.")
_CHARACTER = r"\\x..|\\u....|\\U.{8}|\\.|[^\\]"
_IMPORT = re.compile(r"^(?:import|from) .*\n?", re.MULTILINE)


def as_script(snippet: Snippet, check: str) -> str:
    """It closes brackets on their last row, and loses blank lines, rather than grow past MOST_LINES."""
    body = models, code, end = [_without_imports(part) for part in (snippet.models, snippet.code, check)]
    if snippet.needs_main:
        body = [code, f'if __name__ == "__main__":\n{_indented(models, end)}']
    variables = [f"os.environ.update({keywords(snippet.variables)})"] if snippet.variables else []
    standard, others = _imports(snippet, "\n".join([*variables, *body]), check)
    text = _joined(standard, *variables, others, *body)
    for width in (_WIDTH, _WIDEST):
        if len(lines := _wrapped(text, width)) > MOST_LINES:
            lines = _with_brackets_closed_early(lines, width)
        while len(lines) > MOST_LINES and "" in lines:
            lines.remove("")
        if len(lines) <= MOST_LINES:
            break
    return "\n".join(lines) + "\n"


def as_test(snippet: Snippet, check: str, project: Project, name: str, setup: Iterable[str]) -> str:
    """`setup` are statements on the fixtures `monkeypatch` and `tmp_path`."""
    first = [
        *setup,
        *(f"monkeypatch.setenv({literal(key)}, {literal(v)})" for key, v in snippet.variables.items()),
    ]
    parts = [_without_imports(part) for part in (snippet.models, snippet.code, check)]
    module, _, decorator = project.test_decorator.partition(":")
    more = f"from pathlib import Path\n{decorator and f'from {module} import {decorator}'}"
    standard, others = _imports(snippet, "\n".join([*first, *parts, decorator]), check, more)
    fixtures = [fixture for fixture in ("monkeypatch", "tmp_path") if fixture in "".join(first)]
    # An engine reads its variables when it is imported.
    outside, inside = ("", others) if snippet.variables else (others, "")
    head = f"{decorator and f'@{decorator}'}\ndef {name}({', '.join(fixtures)}):".lstrip()
    body = _indented("\n".join(first), inside, *parts)
    return "\n".join(_wrapped(f"{_joined(standard, outside)}\n\n\n{head}\n{body}".lstrip())) + "\n"


def as_function(snippet: Snippet, check: str, name: str, tries: int) -> str:
    """With the engine's imports inside it."""
    models, code, end = map(_without_imports, (snippet.models, snippet.code, check))
    end = f"for _ in range({tries}):\n{_indented(end)}" if tries > 1 else end
    standard, others = _imports(snippet, "\n".join([models, code, end]), check)
    return "\n".join(_wrapped(f"{standard}\ndef {name}():\n{_indented(others, models, code, end)}")) + "\n"


def _without_imports(part: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", _IMPORT.sub("", part)).strip()


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _indented(*parts: str) -> str:
    return "\n".join(line and _INDENT + line for line in _joined(*parts).split("\n"))


def _imports(snippet: Snippet, body: str, *more: str) -> tuple[str, str]:
    """Those that `body` uses: of the standard library, and the others."""
    offered = ["import os", *_IMPORT.findall("\n".join([snippet.models, snippet.code, *more]))]
    names = [node for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)]
    used = {name.id for name in names} - {name.id for name in names if isinstance(name.ctx, ast.Store)}
    by_start: dict[tuple[bool, str], set[str]] = defaultdict(set)
    for node in ast.parse("\n".join(offered)).body:
        assert isinstance(node, ast.Import | ast.ImportFrom)
        for alias in (alias for alias in node.names if (alias.asname or alias.name) in used):
            module = getattr(node, "module", None)
            by_start[bool(module), module or alias.name].add(ast.unparse(alias))
    groups: dict[bool, list[str]] = {True: [], False: []}
    for (is_from, module), aliases in sorted(by_start.items()):
        line = f"import {', '.join(sorted(aliases))}"
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        groups[is_standard].append(f"from {module} {line}" if is_from else line)
    return "\n".join(groups[True]), "\n".join(groups[False])


def _with_brackets_closed_early(lines: list[str], width: int) -> list[str]:
    rows = lines[:1]
    for line in lines[1:]:
        joined = rows[-1].removesuffix(",") + line.lstrip()
        rows[-1:] = (
            [joined] if line.lstrip().startswith(tuple(")]}")) and len(joined) <= width else [rows[-1], line]
        )
    return rows


def _wrapped(text: str, width: int = _WIDTH) -> list[str]:
    return [row for line in text.split("\n") for row in _rows(line.rstrip(), width)]


def _rows(line: str, width: int, *, is_enclosed: bool = False) -> list[str]:
    """Opens its widest brackets, and fills rows with what is between them."""
    if len(line) <= width or line.lstrip().startswith("#"):
        return [line]
    indent = line[: len(line) - len(line.lstrip())]
    start, end = max(_brackets(line), key=lambda span: span[1] - span[0], default=(0, 0))
    longest = max(re.finditer(_STRING, line), key=lambda found: len(found[0]), default=None)
    if longest and not end and line[longest.start() - 1] != "f":
        return _string_rows(line, longest, indent, width, is_enclosed)
    if not end:
        return [line]
    while list(_brackets(line[start:end])) == [(1, end - start - 1)] and line[start] in "[{":
        start, end = start + 1, end - 1
    items = _items(line[start:end])
    is_comprehension = any(" for " in re.sub(_STRING, "", item) for item in items)
    items = [f"{item}," for item in items[:-1]] + [
        items[-1] + ("," if items[1:] and not is_comprehension else "")
    ]
    rows: list[str] = []
    is_open = False
    for item in items:
        if is_open and len(rows[-1]) + len(item) < width:
            rows[-1] += f" {item}"
        else:
            own = _rows(indent + _INDENT + item, width, is_enclosed=True)
            rows, is_open = rows + own, len(own) == 1
    return [line[:start], *rows, indent + line[end:]]


def _string_rows(line: str, string: re.Match[str], indent: str, width: int, is_enclosed: bool) -> list[str]:
    head, tail = line[: string.start()], line[string.end() :]
    if not (is_enclosed and head == indent):
        return [f"{head}(", *_rows(indent + _INDENT + string[0], width, is_enclosed=True), f"{indent}){tail}"]
    room, rows = max(width - len(indent) - 3, 20), [""]
    for word in re.findall(rf"(?:(?! )(?:{_CHARACTER})){{1,16}} ?| ", string[0][1:-1]):
        rows[-1:] = [rows[-1] + word] if len(rows[-1] + word) <= room else [rows[-1], word]
    return (textwrap.indent("\n".join(f'"{row}"' for row in rows), indent) + tail).split("\n")


def _depths(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each piece with how many brackets are around it."""
    depth = 0
    for piece in _PIECES.finditer(text):
        depth -= piece[0] in (")", "]", "}")
        yield piece, depth
        depth += piece[0] in ("(", "[", "{")


def _brackets(text: str) -> Iterator[tuple[int, int]]:
    """Where the contents of the outermost ones start and end."""
    ends = [piece for piece, depth in _depths(text) if not depth and piece[0] in tuple("()[]{}")]
    pairs = zip(ends[::2], ends[1::2], strict=True)
    return ((first.end(), last.start()) for first, last in pairs if first.end() < last.start())


def _items(text: str) -> list[str]:
    commas = [piece.start() for piece, depth in _depths(text) if not depth and piece[0] == ","]
    spans = zip([-1, *commas], [*commas, len(text)], strict=True)
    return [text[start + 1 : end].strip() for start, end in spans]

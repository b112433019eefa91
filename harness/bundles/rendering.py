"""The templates of a bundle's two texts, and the filters that keep users' words inert in them."""

import re
import textwrap
from importlib.resources import files
from typing import Any

import jinja2

from specparity.backends.repro import literal
from specparity.reporting.escaping import many_lines, one_line

_COMMENT_WIDTH = 108


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"literal": literal, "comment": _comment, "code": _code, "block": _block}
    source = files("specparity.bundles").joinpath(template).read_text(encoding="utf-8")
    return environment.from_string(source).render(values)


def _comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in textwrap.wrap(one_line(text), _COMMENT_WIDTH))


def _code(value: object) -> str:
    text = one_line(str(value))
    ticks, space = _fence(text, 1), " " * ("`" in text)
    return f"{ticks}{space}{text}{space}{ticks}"


def _block(text: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}text\n{many_lines(text)}\n{fence}"


def _fence(text: str, shortest: int) -> str:
    """Longer than any run of backticks in the text, so that the text cannot close it."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])

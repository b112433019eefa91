"""The templates of a bundle's two texts, and the filters that keep users' words inert in them."""

import textwrap
from importlib.resources import files
from typing import Any

import jinja2

from specparity.backends.repro import literal
from specparity.reporting.escaping import code_block, code_span, one_line

_COMMENT_WIDTH = 108


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"literal": literal, "comment": _comment, "code": code_span, "block": code_block}
    source = files("specparity.bundles").joinpath(template).read_text(encoding="utf-8")
    return environment.from_string(source).render(values)


def _comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in textwrap.wrap(one_line(text), _COMMENT_WIDTH))

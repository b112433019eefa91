"""One HTML page that needs nothing beside it. Its script draws only the tokens and the table of results."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from itertools import accumulate, islice
from typing import Any

import jinja2
from markupsafe import Markup

from specparity.cases.case import Case
from specparity.judging.families import describe_family
from specparity.reporting import decision
from specparity.reporting.comparison import prompt_ending
from specparity.reporting.documents.chart import acceptance_chart
from specparity.reporting.documents.overview import WORST_FIRST, Overview, SpecView
from specparity.reporting.documents.page_data import PageData
from specparity.reporting.encoding import as_dict
from specparity.reporting.escaping import many_lines
from specparity.reporting.schema import Figures, ResultDoc
from specparity.reporting.wording import counted

# More would not fit side by side, so each row then lists its own specs.
_MOST_COLUMNS = 6
_LONGEST_PROMPT = 400


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, finalize=_inert
    )
    environment.filters |= {
        "family": describe_family,
        "as_json": lambda value: json.dumps(value, ensure_ascii=False),
        "as_dict": as_dict,
        "chart": acceptance_chart,
        "counted": counted,
        "fact": _fact,
        "percent": lambda share: f"{share:.1%}",
        "prompt": _prompt,
        "shares": _shares,
    }
    return environment.from_string(_asset("page.html.jinja"))


def page_parts(overview: Overview) -> Iterator[str]:
    style, script = _asset("page.css"), _asset("outputs.js") + _asset("page.js")
    data = PageData(overview)
    columns = list(dict.fromkeys(entry.name for entry in overview.entries))
    rows: dict[object, list[tuple[int, SpecView]]] = {cell: [] for cell in overview.cells.values()}
    for number, entry in enumerate(overview.entries):
        rows[entry.cell].append((number, entry))
    return _template().generate(
        overview=overview,
        document=overview.document,
        columns=columns if len(columns) <= _MOST_COLUMNS and len(rows) > 1 else [],
        rows=rows,
        decision=decision,
        measured=_measured(overview.entries),
        place_of=data.place_of,
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
        style=Markup(style),
        script=Markup(script),
        # With no "<" in it, nothing can end the element that holds it.
        data=(Markup(part.replace("<", "\\u003c")) for part in _in_batches(data.json_parts())),
    )


def _in_batches(parts: Iterator[str]) -> Iterator[str]:
    """The template takes longer over a part than it took to make."""
    return iter(lambda: "".join(islice(parts, 1000)), "")


def _measured(entries: list[SpecView]) -> list[SpecView]:
    """Those with figures of acceptance to show: first the ones that can be held against a baseline."""
    compared = [entry for entry in entries if entry.baseline_rate is not None]
    alone = (entry for entry in entries if entry.baseline_rate is None and entry.rate is not None)
    return compared + [entry for entry in alone if entry.spec and entry.spec.acceptance]


def _asset(name: str) -> str:
    return files("specparity.reporting.documents").joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _inert(value: object) -> object:
    """Escaping takes care of markup; this, of control characters and half characters."""
    return many_lines(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _fact(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {_fact(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_fact, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


def _prompt(line: Figures) -> str:
    case = Case.from_dict(line)
    if case.prompt_ids is not None:
        return prompt_ending(case)
    text = case.prompt or "\n".join(f"{turn['role']}: {turn.get('content')}" for turn in case.messages or ())
    return f"...{text[-_LONGEST_PROMPT:]}" if len(text) > _LONGEST_PROMPT else text


def _shares(results: list[ResultDoc]) -> list[tuple[str, float]]:
    """Each outcome with the percentage at which it ends on a bar. One failure in a thousand still shows."""
    counts = Counter(result.outcome for result in results)
    widths = {name: max(counts[name] / len(results), 0.03) for name in WORST_FIRST if counts[name]}
    ends = zip(widths, accumulate(widths.values()), strict=True)
    return [(name, round(100 * end / sum(widths.values()), 1)) for name, end in ends]

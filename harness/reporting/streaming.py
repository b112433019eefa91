"""A document as JSON, one result at a time. Built whole, it would take more memory than the run did."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from specparity.reporting.report import Report


def lazy_document(report: Report) -> dict[str, Any]:
    """`report.to_dict()`, with results that can be read once."""
    return replace(report, results=()).to_dict() | {"results": (each.to_dict() for each in report.results)}


def json_parts(document: Mapping[str, Any], encode: Callable[[Any], str]) -> Iterator[str]:
    """Joined, they are `encode(document)` and a newline."""
    yield "{"
    for place, (key, value) in enumerate(document.items()):
        yield f"{', ' * bool(place)}{encode(key)}: "
        if key == "results" and isinstance(value, list | Iterator):
            yield from array_parts(value, encode)
        else:
            yield encode(value)
    yield "}\n"


def array_parts(items: Iterable[Any], encode: Callable[[Any], str]) -> Iterator[str]:
    yield "["
    for place, item in enumerate(items):
        yield ", " * bool(place) + encode(item)
    yield "]"

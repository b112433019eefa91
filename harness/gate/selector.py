"""Picks out parts of the matrix."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import msgspec

from specparity.backends.errors import did_you_mean
from specparity.gate.table import Table, Texts

#: For each axis, the names that something goes by on it.
Place = Mapping[str, Collection[str | None]]


class CellAxes(msgspec.Struct, frozen=True):
    """The keys by which a table picks cells. Each has names or patterns."""

    engine: Texts = ()
    backend: Texts = ()
    model: Texts = ()
    dtype: Texts = ()
    options: Texts = ()
    spec: Texts = ()


def fits(name: str | None, pattern: str) -> bool:
    """A name may hold brackets, which a pattern reads in its own way."""
    return name is not None and (name == pattern or fnmatchcase(name, pattern))


@dataclass(frozen=True)
class Selector:
    table: Table
    patterns: Mapping[str, Sequence[str]]

    @staticmethod
    def read(table: Table, keys: CellAxes, *further: str) -> "Selector":
        axes = (*CellAxes.__struct_fields__, *further)
        patterns = {axis: getattr(keys, axis) for axis in axes if axis in table}
        for axis, given in patterns.items():
            if not given:
                raise table.error(axis, "An empty list matches nothing. Leave it out to match everything.")
        return Selector(table, patterns)

    def matches(self, place: Place) -> bool:
        return all(
            any(fits(name, pattern) for name in place.get(axis, ()) for pattern in patterns)
            for axis, patterns in self.patterns.items()
        )

    def require_use(self, places: Sequence[Place]) -> None:
        """A floor with a misspelt name would guard nothing, and nobody would know."""
        for axis, patterns in self.patterns.items():
            names = sorted({name for place in places for name in place.get(axis, ()) if name})
            for pattern in patterns:
                if not any(fits(name, pattern) for name in names):
                    known = f"The matrix has: {', '.join(names)}." if names else "The matrix names none."
                    advice = did_you_mean(pattern, names)
                    raise self.table.error(axis, f"{pattern!r} matches nothing.{advice} {known}")
        if not any(map(self.matches, places)):
            raise self.table.error("", "No cell has all of these at once. Correct it, or remove it.")

"""What a gate file forgives: findings that are waived, and gaps that are allowed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Any

from msgspec import Meta

from specparity.backends.errors import did_you_mean
from specparity.gate.selector import CellAxes, Place, Selector, fits
from specparity.gate.table import Table, Text, Texts
from specparity.judging.verdicts import Verdict
from specparity.reporting.gate_schema import WaiverDoc

ALLOWABLE = ("refused", "skipped", "inconclusive", "acceptance")
_ACCEPTANCE_KINDS = ("acceptance", "acceptance_drop")
_Day = Annotated[date, Meta(description="a date, such as 2030-01-31")]


class _AllowKeys(CellAxes, frozen=True):
    bundle: Texts = ()
    what: Texts = ()
    reason: Text | None = None


class _WaiveKeys(CellAxes, frozen=True):
    bundle: Texts = ()
    identity: Texts = ()
    kind: Texts = ()
    cause: Texts = ()
    reason: Text | None = None
    expires: Any = None


@dataclass(frozen=True)
class Allowance:
    gaps: tuple[str, ...]
    selector: Selector


@dataclass(frozen=True)
class Waiver:
    selector: Selector
    reason: str
    #: The last day on which it holds.
    expires: date | None

    def holds(self, today: date) -> bool:
        return self.expires is None or today <= self.expires

    def may_lie_in(self, gap: str, place: Place) -> bool:
        """Whether such a gap at this place could hide its finding."""
        if gap == "acceptance":
            place = {**place, "kind": _ACCEPTANCE_KINDS}
        known = {axis: given for axis, given in self.selector.patterns.items() if axis in place}
        return Selector(self.selector.table, known).matches(place)

    def document(self) -> WaiverDoc:
        return WaiverDoc(reason=self.reason, expires=self.expires.isoformat() if self.expires else None)


def read_allowances(top: Table, elsewhere: dict[str, str]) -> Iterator[Allowance]:
    """`allow` is a list of words for the whole gate, or of tables for parts of it."""
    given = top.values.get("allow", [])
    if isinstance(given, str) or (isinstance(given, list) and all(isinstance(item, str) for item in given)):
        yield Allowance(_gaps(top, "allow"), Selector(top, {}))
        return
    for table in top.tables("allow"):
        if not (keys := table.read(_AllowKeys, elsewhere)).what:
            raise table.error("what", f"Say what is allowed: {', '.join(ALLOWABLE)}.")
        yield Allowance(_gaps(table, "what"), Selector.read(table, keys, "bundle"))


def read_waivers(top: Table, elsewhere: dict[str, str]) -> Iterator[Waiver]:
    for table in top.tables("waive"):
        if (keys := table.read(_WaiveKeys, elsewhere)).reason is None:
            raise table.error("reason", "A waiver needs a reason, such as a link to the bug.")
        if "identity" not in table and "kind" not in table:
            raise table.error("", "Give the finding's `identity`, or its `kind`, as a report shows them.")
        kinds = [*map(str, Verdict), *_ACCEPTANCE_KINDS, "sampling", "small_regrets"]
        for kind in keys.kind:
            # A check of another name may come from a later release, so only a near miss is a mistake.
            if not any(fits(known, kind) for known in kinds) and (advice := did_you_mean(kind, kinds)):
                raise table.error("kind", f"No finding is of the kind {kind!r}.{advice}")
        expires = keys.expires.date() if isinstance(keys.expires, datetime) else None
        if expires is None and "expires" in table:
            expires = table.get("expires", _Day)
        yield Waiver(Selector.read(table, keys, "identity", "kind", "cause", "bundle"), keys.reason, expires)


def _gaps(table: Table, key: str) -> tuple[str, ...]:
    words = table.get(key, Texts) if key in table else ()
    for word in words:
        if word not in ALLOWABLE:
            raise table.error(
                key, f"{word!r} cannot be allowed.{did_you_mean(word, ALLOWABLE)} Use {', '.join(ALLOWABLE)}."
            )
    return tuple(words)

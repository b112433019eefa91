"""The rounds of one spec's comparison, at every temperature."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from specparity.backends import Counters
from specparity.comparing.plan import Ask, Plan
from specparity.comparing.report import Row
from specparity.comparing.side import Side, Unit, split_into_units
from specparity.judging.acceptance import compare_paired
from specparity.judging.verdicts import Outcome

# A round after the first is played only if it should take no longer: a wait that nobody asked for.
AFFORDABLE_SECONDS = 300.0


class Contest:
    def __init__(self, baseline: Side, candidate: Side, plan: Plan) -> None:
        self._sides = (baseline, candidate)
        self._plan = plan
        self._units: list[Unit] = []

    def play(self, margin: float, tail: float) -> list[Row]:
        """`tail` is the chance of a false alarm that each temperature may spend."""
        plans = {temperature: self._plan.rounds(temperature) for temperature in self._plan.temperatures}
        rows: dict[float, Row] = {}
        order = list(self._sides)
        for number in range(max(map(len, plans.values()))):
            due = {
                temperature: rounds[number]
                for temperature, rounds in plans.items()
                if not number or (number < len(rounds) and self._goes_on(rows[temperature], rounds[number]))
            }
            if not due:
                break
            self._send(order, [split_into_units(self._new(asks)) for asks in due.values()])
            # The side that is loaded goes first in the next round, which saves a start.
            order.reverse()
            for temperature, asks in due.items():
                rows[temperature] = self._judge(asks, margin, tail / len(plans[temperature]))
        return list(rows.values())

    def _goes_on(self, row: Row, asks: Sequence[Ask]) -> bool:
        broken = any(failure.kind != "refused" for side in self._sides for failure in side.failures.values())
        seconds = sum(side.pace * side.budget(self._new(asks)) for side in self._sides)
        return row.comparison.data_factor is not None and not broken and seconds <= AFFORDABLE_SECONDS

    def _new(self, asks: Sequence[Ask]) -> list[Ask]:
        sent = {ask for unit in self._units for ask in unit}
        return [ask for ask in asks if ask not in sent]

    def _send(self, order: Sequence[Side], groups: Sequence[Sequence[Unit]]) -> None:
        """One temperature at a time, since a mixed batch takes other paths through an engine."""
        self._units += [unit for units in groups for unit in units]
        for side, other in (order, reversed(order)):
            other.session.engines.close()
            for units in groups:
                side.send(units)

    def _judge(self, asks: Sequence[Ask], margin: float, tail: float) -> Row:
        wanted = set(asks)
        pairs = dict(pair for unit in self._units if wanted.issuperset(unit) for pair in self._pairs(unit))
        comparison = compare_paired(list(pairs.values()), margin=margin, tail=tail)
        if not pairs:
            comparison = replace(comparison, message=self._why_nothing(asks))
        if comparison.outcome is Outcome.INCONCLUSIVE and comparison.data_factor:
            advice = self._plan.how_to_get(comparison.data_factor, asks)
            comparison = replace(comparison, message=f"{comparison.message} {advice}")
        return Row(self._sides[0].label, asks[0].temperature, sum(map(len, pairs)), comparison)

    def _pairs(self, unit: Unit) -> Iterator[tuple[Unit, tuple[Counters, Counters]]]:
        each = any(all((ask,) in side.counted for side in self._sides) for ask in unit)
        for part in [(ask,) for ask in unit] if each else [unit]:
            baseline, candidate = (side.total(part) for side in self._sides)
            if baseline and candidate:
                yield part, (baseline, candidate)

    def _why_nothing(self, asks: Sequence[Ask]) -> str:
        for side in self._sides:
            if not side.counted and not side.failures:
                return f"The {side.name} gives no draft counters, so its acceptance cannot be measured."
        return f"None of the {len(asks)} requests was answered and counted on both sides."

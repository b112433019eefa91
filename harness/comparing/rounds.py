"""The rounds of one spec's comparison, at every temperature."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from specparity.backends import Counters
from specparity.comparing.arm import Arm, Unit, split_into_units
from specparity.comparing.plan import Plan, RequestKey
from specparity.comparing.report import ComparisonRow
from specparity.judging.acceptance import compare_paired
from specparity.judging.verdicts import Outcome

# A round after the first is played only if it should take no longer: a wait that nobody asked for.
AFFORDABLE_SECONDS = 300.0


class AcceptanceTest:
    def __init__(self, baseline: Arm, candidate: Arm, plan: Plan) -> None:
        self._arms = (baseline, candidate)
        self._plan = plan
        self._units: list[Unit] = []

    def play(self, margin: float, tail: float) -> list[ComparisonRow]:
        """`tail` is the chance of a false alarm that each temperature may spend."""
        plans = {temperature: self._plan.rounds(temperature) for temperature in self._plan.temperatures}
        rows: dict[float, ComparisonRow] = {}
        order = list(self._arms)
        for number in range(max(map(len, plans.values()))):
            due = {
                temperature: rounds[number]
                for temperature, rounds in plans.items()
                if not number or (number < len(rounds) and self._goes_on(rows[temperature], rounds[number]))
            }
            if not due:
                break
            self._send(order, [split_into_units(self._new(keys)) for keys in due.values()])
            # The side that is loaded goes first in the next round, which saves a start.
            order.reverse()
            for temperature, keys in due.items():
                rows[temperature] = self._judge(keys, margin, tail / len(plans[temperature]))
        return list(rows.values())

    def _goes_on(self, row: ComparisonRow, keys: Sequence[RequestKey]) -> bool:
        broken = any(failure.kind != "refused" for arm in self._arms for failure in arm.failures.values())
        seconds = sum(arm.pace * arm.budget(self._new(keys)) for arm in self._arms)
        return row.comparison.data_factor is not None and not broken and seconds <= AFFORDABLE_SECONDS

    def _new(self, keys: Sequence[RequestKey]) -> list[RequestKey]:
        sent = {key for unit in self._units for key in unit}
        return [key for key in keys if key not in sent]

    def _send(self, order: Sequence[Arm], groups: Sequence[Sequence[Unit]]) -> None:
        """One temperature at a time, since a mixed batch takes other paths through an engine."""
        self._units += [unit for units in groups for unit in units]
        for arm, other in (order, reversed(order)):
            other.session.engines.close()
            for units in groups:
                arm.send(units)

    def _judge(self, keys: Sequence[RequestKey], margin: float, tail: float) -> ComparisonRow:
        wanted = set(keys)
        pairs = dict(pair for unit in self._units if wanted.issuperset(unit) for pair in self._pairs(unit))
        comparison = compare_paired(list(pairs.values()), margin=margin, tail=tail)
        if not pairs:
            comparison = replace(comparison, message=self._why_nothing(keys))
        if comparison.outcome is Outcome.INCONCLUSIVE and comparison.data_factor:
            advice = self._plan.how_to_get(comparison.data_factor, keys)
            comparison = replace(comparison, message=f"{comparison.message} {advice}")
        return ComparisonRow(self._arms[0].label, keys[0].temperature, sum(map(len, pairs)), comparison)

    def _pairs(self, unit: Unit) -> Iterator[tuple[Unit, tuple[Counters, Counters]]]:
        each = any(all((key,) in arm.counted for arm in self._arms) for key in unit)
        for part in [(key,) for key in unit] if each else [unit]:
            baseline, candidate = (arm.total(part) for arm in self._arms)
            if baseline and candidate:
                yield part, (baseline, candidate)

    def _why_nothing(self, keys: Sequence[RequestKey]) -> str:
        for arm in self._arms:
            if not arm.counted and not arm.failures:
                return f"The {arm.name} gives no draft counters, so its acceptance cannot be measured."
        return f"None of the {len(keys)} requests was answered and counted on both sides."

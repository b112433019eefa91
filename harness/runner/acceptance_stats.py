"""Measures each spec's acceptance and speed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from specparity.backends import Generation, Spec
from specparity.config import RunConfig
from specparity.judging.acceptance import Acceptance, judge_floor, measure
from specparity.judging.acceptance.speed import Speedup, Timing, measure_speedup
from specparity.judging.chance import false_alarm_rate
from specparity.judging.outcomes import combine
from specparity.judging.verdicts import Outcome
from specparity.reporting.checks import Check
from specparity.runner.drafter_health import Cluster, DrafterHealth
from specparity.runner.pool import EnginePool
from specparity.runner.scenario import Job
from specparity.runner.waves import Played

# What fits on the line. The JSON has them all.
_POSITIONS_SHOWN = 8
# With fewer drafted tokens the interval spans most of the scale, and the counts in the heading say it all.
_FEWEST_SHOWN = 20


class AcceptanceStats:
    def __init__(self, config: RunConfig, engines: EnginePool) -> None:
        self._config = config
        self._engines = engines
        #: Only for sides that gave an output.
        self._clusters: dict[str | None, list[Cluster]] = {}
        self._timings: dict[str | None, dict[tuple[Job, ...], Timing]] = defaultdict(dict)
        self._health: dict[str, DrafterHealth] = {}

    def record(self, label: str | None, wave: Sequence[Job], played: Played) -> None:
        """`label` is None for the plain side, which is not recorded when it comes from the cache."""
        pairs = zip(wave, played.outputs, strict=True)
        answered = {job: output for job, output in pairs if isinstance(output, Generation)}
        if not answered:
            return
        own: list[Cluster] = [((job,), out.counters) for job, out in answered.items() if out.counters]
        whole = [(tuple(answered), played.counters)] if played.counters else []
        self._clusters.setdefault(label, []).extend(own or whole)
        tokens = sum(len(out.token_ids or ()) or out.completion_tokens or 0 for out in answered.values())
        if played.seconds and tokens:
            self._timings[label][tuple(wave)] = Timing(played.seconds, tokens, played.cold)

    def checks(self, label: str, spec: Spec) -> list[Check]:
        # Cases that are aimed at a fault are like no traffic, so they count only if there are no others.
        every = self._clusters.get(label, [])
        clusters = [cluster for cluster in every if not _is_aimed(cluster[0])] or every
        timings = self._timings[label]
        timings = {wave: timing for wave, timing in timings.items() if not _is_aimed(wave)} or timings
        acceptance = measure([counted for _, counted in clusters], spec.k)
        plain = self._timings[None]
        speedup = measure_speedup(
            [(plain[wave], timing) for wave, timing in timings.items() if wave in plain]
        )
        health = self._health.setdefault(label, DrafterHealth(self._config, self._engines, label, spec))
        tail = false_alarm_rate("acceptance", len(self._config.specs))
        rulings = [health.judge(clusters, tail)]
        if self._config.min_acceptance is not None and label in self._clusters:
            rulings.append(judge_floor(acceptance, self._config.min_acceptance, tail))
        outcome = combine([ruling.outcome for ruling in rulings])
        messages = [line for ruling in rulings for line in ruling.message.splitlines()]
        if outcome is Outcome.FAIL:
            messages += health.advice or ()
        check = Check(
            name="acceptance",
            # Good acceptance says nothing of the outputs, so it must not make a spec pass.
            outcome=Outcome.SKIPPED if outcome is Outcome.PASS else outcome,
            message=("\n" if outcome is Outcome.FAIL else " ").join(dict.fromkeys(messages)),
            lines=tuple(_lines(acceptance, speedup, len(clusters) < len(every)))
            if acceptance.drafted >= _FEWEST_SHOWN
            else (),
            figures=_figures(acceptance, speedup),
        )
        return [check]


def _is_aimed(jobs: Sequence[Job]) -> bool:
    return all(job.is_fitted for job in jobs)


def _lines(acceptance: Acceptance, speedup: Speedup | None, is_part: bool) -> Iterator[str]:
    positions = " ".join(f"{share:.0%}" for share in (acceptance.per_position or ())[:_POSITIONS_SHOWN])
    which = " on the ordinary prompts" if is_part else ""
    yield f"Acceptance{which}: {acceptance}" + (f", by draft position {positions}." if positions else ".")
    if speedup:
        rough = "rough: it includes the warm-up" if speedup.includes_warm_up else "rough: too few timings"
        detail = "95% interval {:.2f} to {:.2f}".format(*speedup.interval) if speedup.interval else rough
        yield f"Speed-up over plain decoding: {speedup.factor:.2f}x ({detail})."


def _figures(acceptance: Acceptance, speedup: Speedup | None) -> dict[str, Any]:
    """The spec's own entry has the counts, and knows none from zero."""
    return {
        **{key: value for key, value in acceptance.to_dict().items() if key not in ("drafted", "accepted")},
        "speedup": speedup and speedup.factor,
        "speedup_interval": list(speedup.interval) if speedup and speedup.interval else None,
        "speedup_includes_warm_up": speedup and speedup.includes_warm_up,
    }

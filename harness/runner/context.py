"""What the phases of a run share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from specparity.config import RunConfig
from specparity.judging.chance import false_alarm_rate
from specparity.judging.evidence import Need, still_needs
from specparity.runner.acceptance_stats import AcceptanceStats
from specparity.runner.checks import Checks
from specparity.runner.plain_scorer import PlainScorer
from specparity.runner.pool import EnginePool
from specparity.runner.prefill_scorer import PrefillScorer
from specparity.runner.progress import Progress
from specparity.runner.result_set import CaseState, ResultSet
from specparity.runner.scenario import Scenario
from specparity.runner.waves import Sender


@dataclass(frozen=True, kw_only=True)
class RunContext:
    config: RunConfig
    checks: Checks
    scenarios: Sequence[Scenario]
    specs: Sequence[ResultSet]
    engines: EnginePool
    scorer: PlainScorer | PrefillScorer
    stats: AcceptanceStats
    progress: Progress
    #: Whether the engine's requests cannot affect one another.
    independent: bool
    _senders: dict[str, Sender] = field(default_factory=dict)

    @property
    def plain(self) -> PlainScorer | None:
        return self.scorer if isinstance(self.scorer, PlainScorer) else None

    @property
    def control(self) -> PlainScorer | None:
        """The plain side, if it is to be asked again before a case fails."""
        return self.plain if self.checks.plain_control else None

    @property
    def cached(self) -> bool:
        return self.plain is not None and self.plain.leans_on_cache

    @property
    def compares_logprobs(self) -> bool:
        return self.plain is not None and (self.checks.logprobs or self.config.drift)

    def speculative(self, spec: ResultSet) -> Sender:
        if spec.label not in self._senders:
            get_engine = partial(self.engines.speculative, spec.spec, spec.label)
            self._senders[spec.label] = Sender(get_engine, self.plain.sender.batch_of if self.plain else {})
        return self._senders[spec.label]

    def false_alarm_rate(self, test: str) -> float:
        return self.checks.share * false_alarm_rate(test, len(self.specs))

    def need_of(self, case: CaseState) -> Need | None:
        control, noise = self.control is not None, self.scorer.noise
        outliers = self.checks.plain_control and noise is not None and not noise.is_precise
        # Where requests are independent, the loop that confirms a wrong token is already a repeat.
        repeats = control and not self.independent
        return still_needs(case, cached=self.cached, outliers=outliers, repeats=repeats, probes=control)

    def needing(self, need: Need, cases: Iterable[CaseState]) -> list[CaseState]:
        return [case for case in cases if self.need_of(case) is need]

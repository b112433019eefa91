"""Gathers the evidence that one spec's cases need, the cheap kind first, and closes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from specparity.backends.engine import Engine
from specparity.config import RunConfig
from specparity.judging.drift import Proof
from specparity.judging.judge import judge, judge_by_rules, needs_pool, needs_scores
from specparity.judging.noise import is_precise
from specparity.judging.trial import Judgement
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.checks import Check
from specparity.reporting.report import Result
from specparity.runner.baseline import Baseline
from specparity.runner.checks import Checks
from specparity.runner.docket import Docket, Entry, is_unscored, with_some_equal
from specparity.runner.engines import Engines
from specparity.runner.progress import Progress
from specparity.runner.rule_control import RuleControl, needs_rule_control
from specparity.runner.screening import screen
from specparity.runner.second_look import SecondLook
from specparity.runner.self_teacher import SelfTeacher
from specparity.runner.steadiness import Steadiness

if TYPE_CHECKING:
    from specparity.runner.sampling import Sampling


@dataclass(frozen=True, kw_only=True)
class Court:
    """What the specs of a run share."""

    config: RunConfig
    engines: Engines
    baseline: Baseline | SelfTeacher
    docket: Docket
    progress: Progress
    checks: Checks
    #: Whether the engine's requests cannot affect one another.
    independent: bool
    steadiness: Steadiness | None
    rule_control: RuleControl | None
    #: Gives every open case a plain output that is not from the cache, and takes back its judgement.
    distrust_cache: Callable[[], None]
    specs_in_run: int


class Hearing:
    def __init__(self, court: Court, label: str, speculative: Callable[[], Engine]) -> None:
        self._court, self._label, self._speculative = court, label, speculative
        self._sampling: Sampling | None = None
        self._sampled: dict[str, Entry] = {}
        self._greedy: list[Entry] = []
        self._suspects: list[Entry] = []
        self._settled = False
        #: Whether its cases have had all their judging.
        self.has_ended = False
        self.look: SecondLook | None = None
        if isinstance(court.baseline, Baseline) and (court.checks.logprobs or court.config.drift):
            self.look = SecondLook(court.baseline, court.progress, demanded=court.config.drift)

    def take(self, wave: Sequence[Entry]) -> Iterator[Result]:
        """Yields what is final at once. If scoring would evict the speculative engine, it waits."""
        court = self._court
        parted = any(needs_scores(entry.trial) and not entry.screened for entry in wave)
        greedy = []
        for entry in wave:
            if court.checks.sampling and needs_pool(entry.trial):
                self._pool(entry)
            else:
                entry.in_doubt = self.look is not None and (parted or court.config.drift)
                greedy.append(entry)
        if court.checks.small_regrets:
            self._greedy += greedy
        if not court.engines.has_room():
            greedy = [entry for entry in greedy if not entry.screened and not needs_scores(entry.trial)]
        yield from self._judge(greedy)

    def rest(self) -> Iterator[Result]:
        """Does all that is left for the speculative engine, so that it can make way for the plain one."""
        if self._sampling:
            self._sampling.draw()
        if self._court.engines.has_room():
            yield from self._confirm_suspects()
        doubts, failed = self._doubts(), self._court.docket.failed[self._label]
        # Beside a wrong token, drift in equal outputs would be the same finding.
        settled = any(entry.has(Verdict.WRONG_TOKEN) for entry in failed) and not self._court.config.drift
        if self.look and doubts and not (settled and all(entry.has(Verdict.IDENTICAL) for entry in doubts)):
            self.look.decode(doubts, self._speculative, self._court.docket.fatal[self._label])

    def settle(self) -> Iterator[Result]:
        """Leaves open only what has no scores, and what is to be run again in float32."""
        if self._settled:
            return
        self._settled, docket = True, self._court.docket
        if self._sampling:
            for case_id, judgement in self._sampling.settle().items():
                yield docket.close(self._sampled[case_id], judgement)
        yield from self._judge_the_rest()
        self._compare()
        if self._court.baseline.leans_on_cache and self._has_drifted():
            self._court.distrust_cache()
            yield from self._judge_the_rest()
            self._compare()
        self.has_ended = True
        if not self.for_float32():
            yield from map(docket.close, self._doubts())

    def for_float32(self) -> list[Entry]:
        """The cases to run again there, the most doubtful first. Drift may turn into a wrong token there."""
        court, info = self._court, self._court.engines.info
        if not (court.checks.float32 and court.config.float32 and info and info.fits_in_float32):
            return []
        doubts = with_some_equal(self._doubts())
        if is_precise(info.dtype) or not doubts or doubts[0].has(Verdict.IDENTICAL):
            return []
        return [] if self._has_wrong_token() else doubts

    def checks(self) -> list[Check]:
        checks = [self._sampling.check] if self._sampling and self._sampling.check else []
        if self.look is None and self._court.config.drift:
            message = "No logprobs were compared: there is no plain side. Leave out --drift."
            checks += [Check(name=Verdict.LOGPROB_DRIFT.value, outcome=Outcome.INCONCLUSIVE, message=message)]
        return checks + (self.look.checks() if self.look and self._settled else [])

    def _doubts(self) -> list[Entry]:
        return [entry for entry in self._court.docket.open(self._label) if entry.in_doubt]

    def _proof_of_drift(self) -> Proof:
        engines = self._court.engines
        if (engines.info and is_precise(engines.info.dtype)) or self._has_wrong_token():
            return Proof.ONE_CASE
        return Proof.MANY_CASES if engines.model.has_experts else Proof.SEVERAL_CASES

    def _has_wrong_token(self) -> bool:
        entries = (*self._doubts(), *self._court.docket.failed[self._label])
        return any(entry.has(Verdict.WRONG_TOKEN) for entry in entries)

    def _has_drifted(self) -> bool:
        drifts = any(entry.has(Verdict.LOGPROB_DRIFT) for entry in self._doubts())
        return drifts or bool(self.look and self.look.found_fault)

    def _compare(self) -> None:
        if (look := self.look) is None:
            return
        look.compare_logprobs(doubts := self._doubts(), self._proof_of_drift())
        unexplained = not self._has_wrong_token() and not self._has_drifted()
        if self._court.checks.small_regrets and unexplained and any(e.has(Verdict.NEAR_TIE) for e in doubts):
            look.pool_regrets([entry for entry in self._greedy if not entry.screened])

    def _unjudged(self) -> list[Entry]:
        waiting = (entry for entry in self._court.docket.open(self._label) if entry.judgement is None)
        return [entry for entry in waiting if entry.job.case.id not in self._sampled]

    def _judge_the_rest(self) -> Iterator[Result]:
        """A second round is for the judgements that were taken back, for resting on the cache."""
        while (entries := self._unjudged()) or self._suspects:
            self._suspects = [entry for entry in self._suspects if entry.judgement]
            yield from self._judge(entries)
            yield from self._confirm_suspects()

    def _judge(self, entries: Sequence[Entry]) -> Iterator[Result]:
        court = self._court
        if screened := [entry for entry in entries if entry.screened]:
            assert isinstance(court.baseline, Baseline)
            screen(screened, court.baseline, court.engines, court.progress, court.config, court.independent)
        for entry in entries:
            entry.judgement = entry.judgement or self._weigh(entry)
            if self._rests_on_cache(entry) and (self._settled or court.engines.has_room()):
                # The others that it takes back are judged when the spec is settled.
                court.distrust_cache()
                entry.judgement = self._weigh(entry)
            if self._rests_on_cache(entry) or self._is_unsteady(entry) or self._needs_rule_control(entry):
                self._suspects.append(entry)
                court.progress.found()
            else:
                yield from self._close_if_final(entry)

    def _rests_on_cache(self, entry: Entry) -> bool:
        """Whether it does not pass, by results that may be stale."""
        assert entry.judgement is not None
        doubtful = entry.judgement.outcome is Outcome.FAIL or entry.judgement.first_divergence is not None
        return (
            self._court.baseline.leans_on_cache and doubtful and entry.judgement.outcome is not Outcome.PASS
        )

    def _is_unsteady(self, entry: Entry) -> bool:
        return bool(self._court.steadiness) and entry.has(Verdict.WRONG_TOKEN) and needs_scores(entry.trial)

    def _needs_rule_control(self, entry: Entry) -> bool:
        assert entry.judgement is not None
        return bool(self._court.rule_control) and needs_rule_control(entry.trial, entry.judgement)

    def _confirm_suspects(self) -> Iterator[Result]:
        """All together, since each repeat replays the waves before it."""
        court = self._court
        suspects, self._suspects = self._suspects, []
        if suspects and court.baseline.leans_on_cache:
            court.distrust_cache()
        for entry in suspects:
            entry.judgement = entry.judgement or self._weigh(entry)
        if court.steadiness and (unsteady := list(filter(self._is_unsteady, suspects))):
            court.steadiness.repeat(unsteady)
            for entry in unsteady:
                judgement = self._weigh(entry)
                entry.judgement = court.steadiness.excuse(entry, judgement) or judgement
        for entry in suspects:
            if court.rule_control and entry.judgement:
                entry.judgement = court.rule_control.confirm(entry.job, entry.trial, entry.judgement)
            yield from self._close_if_final(entry)

    def _weigh(self, entry: Entry) -> Judgement:
        court = self._court
        if not needs_scores(entry.trial):
            return judge_by_rules(entry.trial)
        court.progress.doing(f"Scoring {entry.job.case.id}", brief=True)
        return judge(entry.trial, *court.baseline.weigh(entry.trial), strict=court.config.strict)

    def _close_if_final(self, entry: Entry) -> Iterator[Result]:
        assert entry.judgement is not None
        verdict, first_wrong = entry.judgement.verdict, entry.judgement.first_wrong
        after_tie = verdict is Verdict.WRONG_TOKEN and first_wrong != entry.judgement.first_divergence
        entry.in_doubt &= after_tie or verdict in (Verdict.IDENTICAL, Verdict.NEAR_TIE, Verdict.CONSISTENT)
        entry.in_doubt &= not entry.job.request.temperature
        if not entry.in_doubt and not is_unscored(entry):
            yield self._court.docket.close(entry)

    def _pool(self, entry: Entry) -> None:
        # It brings NumPy and SciPy, which a greedy run does without.
        from specparity.runner.sampling import Sampling

        court = self._court
        self._sampling = self._sampling or Sampling(
            baseline=court.baseline,
            engines=court.engines,
            speculative=self._speculative,
            progress=court.progress,
            distrust_cache=court.distrust_cache,
            rule_control=court.rule_control,
            one_by_one=court.independent,
            specs_in_run=court.specs_in_run,
        )
        self._sampling.add(entry.job, entry.trial)
        self._sampled[entry.job.case.id] = entry

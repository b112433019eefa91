"""For a spec whose outputs have parted: a pass with logprobs, and the pooling of small regrets."""

from collections.abc import Callable, Container, Iterator, Sequence

from specparity.backends import Failure, Generation
from specparity.backends.engine import Engine
from specparity.backends.values import is_crash_or_hang
from specparity.judging.drift import Drift, Drifts, Proof, measure_drift
from specparity.judging.noise import is_teachable
from specparity.judging.oracle import usable
from specparity.judging.small_regrets import Scored, SmallRegrets, pool_regrets
from specparity.judging.trial import Trial
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.checks import Check
from specparity.runner.baseline import Baseline
from specparity.runner.docket import Entry, around, with_some_equal
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job, Scenario, jobs_of, shuffled
from specparity.runner.waves import outputs_of


class SecondLook:
    def __init__(self, baseline: Baseline, progress: Progress, *, demanded: bool) -> None:
        """If the second pass is `demanded`, it covers every case, and going without it is inconclusive."""
        self._baseline = baseline
        self._progress = progress
        self._demanded = demanded
        self._second: dict[Scenario, Sequence[Generation | Failure]] = {}
        self._gap = "no case is greedy and free of logits processors"
        self._trouble = ""
        self._drift_fault: str | None = None
        self._cases_drift = False
        self._pooled_cases: tuple[str, ...] = ()
        self.drifts: Drifts | None = None
        self.regrets: SmallRegrets | None = None

    @property
    def found_fault(self) -> bool:
        return bool(self._drift_fault or (self.regrets and self.regrets.is_fault))

    def decode(
        self, entries: Sequence[Entry], speculative: Callable[[], Engine], fatal: Container[Job]
    ) -> None:
        """All that needs the speculative engine, so that it can then make way for the plain one."""
        teachable = [entry for entry in entries if is_teachable(entry.job.request, entry.trial.model)]
        for scenario in around(teachable if self._demanded else with_some_equal(teachable), fatal):
            self._progress.doing("Decoding again with logprobs")
            outputs = outputs_of(scenario, speculative, logprobs=True)
            failures = [output for output in outputs if isinstance(output, Failure)]
            if len(failures) < len(outputs):
                self._second[scenario] = outputs
            if death := next(filter(is_crash_or_hang, failures), None):
                self._trouble = (
                    f"Asked for logprobs, the speculative side had a {death.kind}, "
                    f"so they were not all compared: {death.message}"
                )
                return
            if len(failures) == len(outputs):
                self._gap = failures[0].message
                return

    def compare_logprobs(self, entries: Sequence[Entry], proof: Proof) -> None:
        """Revises the judgements of `entries`."""
        self.regrets = self._drift_fault = None
        if not self._second or not entries:
            return
        self._progress.doing("Comparing the logprobs")
        wanted = {entry.job for entry in entries if is_teachable(entry.job.request, entry.trial.model)}
        pairs = {}
        for scenario, outputs in self._second.items():
            sides = zip(jobs_of(scenario), self._baseline.with_logprobs(scenario), outputs, strict=True)
            for job, plain, speculative in sides:
                if (
                    job in wanted
                    and (one := self._drift(job, plain))
                    and (other := self._drift(job, speculative))
                ):
                    pairs[job.case.id] = one, other
        self._gap = "the teacher is valid for no case"
        drifts = Drifts(pairs, self._baseline.measured_noise(), proof)
        self.drifts = drifts if drifts.tokens else None
        for entry in entries:
            assert entry.judgement is not None
            entry.judgement = drifts.revise(entry.job.case.id, entry.output.token_ids or (), entry.judgement)
        self._cases_drift = any(e.judgement and e.judgement.outcome is Outcome.FAIL for e in entries)
        if not self._cases_drift:
            self._drift_fault = drifts.pooled_fault()

    def pool_regrets(self, entries: Sequence[Entry]) -> None:
        """`entries` are all of the spec's cases, whether they diverged or not."""
        entries = sorted((e for e in entries if _both_greedy(e.trial)), key=lambda entry: shuffled(entry.job))
        noise = self._baseline.measured_noise()

        def pairs() -> Iterator[tuple[Scored, Scored]]:
            for entry in entries:
                assert isinstance(entry.trial.plain, Generation)
                if noise.trusts_teacher((plain := self._scored(entry.job, entry.trial.plain)).scores):
                    yield plain, self._scored(entry.job, entry.output)

        self.regrets = pool_regrets(pairs(), noise)
        # The near-ties lead, but by themselves they would overstate it.
        ranked = sorted(entries, key=lambda entry: not entry.has(Verdict.NEAR_TIE))
        self._pooled_cases = tuple(entry.job.case.id for entry in ranked)

    def checks(self) -> list[Check]:
        return [check for check in (self._drift_check(), self._regret_check()) if check]

    def _drift_check(self) -> Check | None:
        name = Verdict.LOGPROB_DRIFT.value
        doubt = Outcome.INCONCLUSIVE if self._demanded else Outcome.SKIPPED
        if self.drifts is None:
            message = self._trouble or f"No logprobs were compared: {self._gap}. Leave out --drift."
            return (
                Check(name=name, outcome=doubt, message=message) if self._demanded or self._trouble else None
            )
        # Cases that drift make their own finding.
        unfailed = Outcome.SKIPPED if self._cases_drift else doubt if self._trouble else Outcome.PASS
        unfailed = Outcome.INCONCLUSIVE if self.drifts.doubt else unfailed
        return Check(
            name=name,
            outcome=Outcome.FAIL if self._drift_fault else unfailed,
            message=self._drift_fault or self.drifts.doubt or self._trouble,
            figures={
                "tokens": self.drifts.tokens,
                "plain": self.drifts.measured,
                "tolerance": self.drifts.limit,
            },
            cases=self.drifts.case_ids,
        )

    def _regret_check(self) -> Check | None:
        if (pooled := self.regrets) is None or not (pooled.is_fault or pooled.sensitivity):
            return None
        message = (
            f"{pooled.seen} tokens are not the plain model's best. Each is within the noise, but rounding "
            f"explains about {pooled.expected:.0f} (p = {pooled.p_value:.1g})."
        )
        return Check(
            name="small_regrets",
            outcome=Outcome.FAIL if pooled.is_fault else Outcome.PASS,
            message=message if pooled.is_fault else "",
            figures={"seen": pooled.seen, "expected": pooled.expected, "p_value": pooled.p_value},
            cases=self._pooled_cases,
        )

    def _drift(self, job: Job, output: Generation | Failure) -> Drift | None:
        if isinstance(output, Failure) or not output.logprobs:
            return None
        return measure_drift(output, self._baseline.teach(job.request, output))

    def _scored(self, job: Job, output: Generation) -> Scored:
        return Scored(job.request, output.token_ids or (), usable(self._baseline.teach(job.request, output)))


def _both_greedy(trial: Trial) -> bool:
    return isinstance(trial.plain, Generation) and is_teachable(trial.request, trial.model)

"""Before a wrong token is held against speculation, the plain side is repeated and re-batched."""

from collections.abc import Sequence

from specparity.backends import Generation
from specparity.judging.noise import decodes_from_raw_logits
from specparity.judging.oracle import usable
from specparity.judging.trial import Judgement, no_baseline
from specparity.runner.baseline import Baseline
from specparity.runner.docket import Entry, around
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job, Scenario, jobs_of

# An unsteady engine excuses a token that is up to this many times as far off as its own worst.
_MARGIN = 2.0


class Steadiness:
    def __init__(self, baseline: Baseline, progress: Progress) -> None:
        self._baseline = baseline
        self._progress = progress
        self._outputs: dict[Job, dict[tuple[int, ...], Generation]] = {}
        #: The largest regret that the plain side has shown in one run of a case and not in another.
        self._worst = 0.0

    def repeat(self, suspects: Sequence[Entry]) -> None:
        """What it shows of rounding goes into the noise, so the suspects must be judged again."""
        model = suspects[0].trial.model
        for scenario in around(entry for entry in suspects if entry.job not in self._outputs):
            self._progress.doing("Repeating the plain side, in other batches too")
            first = [(entry.job, entry.trial.plain) for entry in suspects if entry.job in jobs_of(scenario)]
            for played in dict.fromkeys((scenario, _rebatched(scenario))):
                for job, output in (*first, *zip(jobs_of(played), self._baseline.again(played), strict=True)):
                    if isinstance(output, Generation) and output.token_ids:
                        self._outputs.setdefault(job, {})[output.token_ids] = output
            for job in jobs_of(scenario):
                if len(self._outputs.get(job, ())) > 1 and decodes_from_raw_logits(job.request, model):
                    self._learn(job)

    def excuse(self, entry: Entry, judgement: Judgement) -> Judgement | None:
        if judgement.first_wrong is None:
            return None
        end = judgement.first_wrong + 1
        if (entry.output.token_ids or ())[:end] in {ids[:end] for ids in self._outputs.get(entry.job, ())}:
            return no_baseline(
                "The plain engine disagrees with itself: repeated or in another batch, it gives token "
                f"{judgement.first_wrong} as the speculative side does."
            )
        if self._worst and (judgement.regret or float("inf")) <= _MARGIN * self._worst:
            return no_baseline(
                "The plain engine disagrees with itself: repeated or in another batch, it gives tokens up to "
                f"{self._worst:.3g} nats below the best. This one is of that size."
            )
        return None

    def _learn(self, job: Job) -> None:
        taught = (usable(self._baseline.teach(job.request, output)) for output in self._outputs[job].values())
        regrets = [max(score.regret for score in scores) for scores in taught if scores]
        noise = self._baseline.measured_noise()
        # A teacher that rejects them all is not valid for the case.
        if regrets and min(regrets) <= noise.cap:
            if max(regrets) <= noise.cap:
                self._baseline.noise = noise.widened(max(regrets))
            else:
                self._worst = max(self._worst, *regrets)


def _rebatched(scenario: Scenario) -> Scenario:
    """Each request gets another row and other neighbours."""
    return tuple(half for wave in scenario for half in (wave[::-2], wave[-2::-2]) if half)

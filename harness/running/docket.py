"""A run's cases on their way to a verdict."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from specparity.backends import Generation
from specparity.backends.values import is_crash_or_hang
from specparity.judging.causes import Witness
from specparity.judging.judge import judge_by_rules
from specparity.judging.symptom_rates import fail_one_sided_symptoms
from specparity.judging.trial import Judgement, Trial, no_baseline
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.assembly import Judged, make_result
from specparity.reporting.report import Result
from specparity.running.progress import Progress
from specparity.running.scenario import Job, Scenario, in_waves, jobs_of, make_scenarios

#: A second look covers at most this many cases. A fault that it can see at all shows in far fewer.
MOST_LOOKED_AT = 128


@dataclass(eq=False, slots=True)
class Entry:
    """One case under one spec."""

    label: str
    job: Job
    scenario: Scenario
    trial: Trial
    #: Whether its plain output is put off, for the teacher to be asked first.
    screened: bool = False
    #: Whether a second look may change its verdict.
    in_doubt: bool = False
    judgement: Judgement | None = None

    @property
    def output(self) -> Generation:
        return self.trial.speculative if isinstance(self.trial.speculative, Generation) else Generation()

    def has(self, verdict: Verdict) -> bool:
        return self.judgement is not None and self.judgement.verdict is verdict


class Docket:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._open: dict[str, dict[Entry, None]] = defaultdict(dict)
        self.judged: dict[tuple[str, str], Judged] = {}
        #: By spec: the failures, and the first of the passes.
        self.failed: dict[str, list[Entry]] = defaultdict(list)
        self.passed: dict[str, list[Entry]] = defaultdict(list)
        #: By spec: what crashed or hung its engine. Sent again, it would cost another start or timeout.
        self.fatal: dict[str, set[Job]] = defaultdict(set)

    def enter(self, entry: Entry) -> Entry:
        """From here on it is in the report, however the run ends."""
        self._open[entry.label][entry] = None
        if is_crash_or_hang(entry.trial.speculative):
            self.fatal[entry.label].add(entry.job)
        return entry

    def open(self, label: str) -> list[Entry]:
        return list(self._open[label])

    def close(self, entry: Entry, judgement: Judgement | None = None) -> Result:
        entry.judgement = judgement = judgement or entry.judgement
        assert judgement is not None
        if judgement.outcome is Outcome.FAIL:
            self.failed[entry.label].append(entry)
        elif judgement.outcome is Outcome.PASS and len(self.passed[entry.label]) < MOST_LOOKED_AT:
            self.passed[entry.label].append(entry)
        speculative = entry.trial.speculative
        if isinstance(speculative, Generation) and speculative.steps and judgement.outcome is Outcome.PASS:
            speculative = replace(speculative, steps=None)
        return self.file(
            entry, make_result(entry.job.case, entry.label, entry.trial.plain, speculative, judgement)
        )

    def file(self, entry: Entry, result: Result) -> Result:
        del self._open[entry.label][entry]
        request = entry.job.request
        self.judged[entry.label, entry.job.case.id] = Judged(
            result, (len(request.prompt_ids), request.max_tokens)
        )
        self._progress.judged(result)
        return result

    def close_all(self, label: str) -> list[Result]:
        """With what is known by now. Differences without scores can only be judged together."""
        entries = self.open(label)
        for entry in entries:
            if entry.judgement is None and entry.screened:
                entry.judgement = no_baseline("The run ended before the output was screened.")
            entry.judgement = entry.judgement or judge_by_rules(entry.trial, "the run ended first")
        unscored = [entry for entry in entries if is_unscored(entry)]
        pairs = [(entry.trial, entry.judgement) for entry in unscored if entry.judgement]
        for entry, judgement in zip(unscored, fail_one_sided_symptoms(pairs), strict=True):
            entry.judgement = judgement
        return [self.close(entry) for entry in entries]

    def witnesses(self, label: str) -> list[Witness]:
        return [Witness(entry.job.request, entry.output) for entry in self.passed[label]]


def is_unscored(entry: Entry) -> bool:
    return entry.has(Verdict.DIFFERS) and entry.trial.request.temperature == 0


def around(
    entries: Iterable[Entry], most: float = MOST_LOOKED_AT, without: Container[Job] = ()
) -> Sequence[Scenario]:
    """The entries with their neighbours and history; or, if those are too many, the first by themselves."""
    chosen: dict[int, list[Entry]] = defaultdict(list)
    for entry in entries:
        chosen[id(entry.scenario)].append(entry)
    scenarios: list[Scenario] = []
    for group in chosen.values():
        last = max(entry.job.case.wave for entry in group)
        own = {entry.job for entry in group}
        jobs = (job for job in jobs_of(group[0].scenario) if job.case.wave <= last)
        whole = in_waves([job for job in jobs if job in own or job not in without])
        if len(jobs_of(whole)) > most:
            (whole,) = make_scenarios([entry.job for entry in group[: int(most)]], independent=False)
        scenarios.append(whole)
        if (most := most - len(jobs_of(whole))) <= 0:
            break
    return scenarios

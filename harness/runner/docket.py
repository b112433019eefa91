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
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job, Scenario, in_waves, jobs_of, shuffled

#: How many cases with equal outputs are checked further, beside all that diverged.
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
    #: Whether its plain output comes from the cache, so that it cannot fail yet.
    on_cache: bool = False
    judgement: Judgement | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.label, self.job.case.id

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
        return self.file(entry, _result(entry, judgement))

    def file(self, entry: Entry, result: Result) -> Result:
        del self._open[entry.label][entry]
        self.judged[entry.key] = _sized(entry, result)
        self._progress.judged(result)
        if result.outcome is Outcome.FAIL:
            self._progress.found()
        return result

    def close_all(self, label: str) -> list[Result]:
        return [self.close(entry, judgement) for entry, judgement in self._as_known(label).items()]

    def so_far(self) -> dict[tuple[str, str], Judged]:
        """The open cases too, as far as they are known. They stay open."""
        known = (item for label in list(self._open) for item in self._as_known(label).items())
        return self.judged | {
            entry.key: _sized(entry, _result(entry, judgement)) for entry, judgement in known
        }

    def _as_known(self, label: str) -> dict[Entry, Judgement]:
        """Differences without scores can only be judged together."""
        known = {}
        for entry in self._open[label]:
            if entry.judgement is None and entry.screened:
                known[entry] = no_baseline("The run ended before the output was screened.")
                continue
            known[entry] = entry.judgement or judge_by_rules(entry.trial, "the run ended first")
            if entry.on_cache and known[entry].outcome is Outcome.FAIL:
                known[entry] = no_baseline(
                    f"The run ended before its cached plain output was checked. {known[entry].message}"
                )
        unscored = [entry for entry, judgement in known.items() if _is_unscored(entry, judgement)]
        pooled = fail_one_sided_symptoms([(entry.trial, known[entry]) for entry in unscored])
        return known | dict(zip(unscored, pooled, strict=True))

    def witnesses(self, label: str) -> list[Witness]:
        return [Witness(entry.job.request, entry.output) for entry in self.passed[label]]


def is_unscored(entry: Entry) -> bool:
    return entry.judgement is not None and _is_unscored(entry, entry.judgement)


def with_some_equal(entries: Iterable[Entry]) -> list[Entry]:
    """All whose outputs diverged and then, if those are few, a sample of the rest."""
    ranked = sorted(entries, key=lambda entry: (entry.has(Verdict.IDENTICAL), shuffled(entry.job)))
    return ranked[: max(sum(not entry.has(Verdict.IDENTICAL) for entry in ranked), MOST_LOOKED_AT)]


def around(entries: Iterable[Entry], without: Container[Job] = ()) -> Sequence[Scenario]:
    """The entries with their neighbours and history; or, if those are too many, by themselves."""
    chosen: dict[int, list[Entry]] = defaultdict(list)
    for entry in entries:
        chosen[id(entry.scenario)].append(entry)
    scenarios: list[Scenario] = []
    for group in chosen.values():
        last = max(entry.job.case.wave for entry in group)
        own = {entry.job for entry in group}
        jobs = [job for job in jobs_of(group[0].scenario) if job.case.wave <= last]
        jobs = [job for job in jobs if job in own or job not in without]
        too_many = len(jobs) > max(MOST_LOOKED_AT, 2 * len(own))
        scenarios.append(in_waves([job for job in jobs if job in own or not too_many]))
    return scenarios


def _is_unscored(entry: Entry, judgement: Judgement) -> bool:
    return judgement.verdict is Verdict.DIFFERS and entry.trial.request.temperature == 0


def _result(entry: Entry, judgement: Judgement) -> Result:
    speculative = entry.trial.speculative
    if isinstance(speculative, Generation) and speculative.steps and judgement.outcome is Outcome.PASS:
        speculative = replace(speculative, steps=None)
    return make_result(entry.job.case, entry.label, entry.trial.plain, speculative, judgement)


def _sized(entry: Entry, result: Result) -> Judged:
    return Judged(result, (len(entry.job.request.prompt_ids), entry.job.request.max_tokens))

"""Which triggers a spec's cases have really exercised, by what the engine did with them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import inf

from specparity.backends import EngineInfo, Failure, Generation, ModelInfo
from specparity.cases.suites import FITTED
from specparity.judging.coverage import STANDARD, ServedRequest, Trigger, processors_of, triggers_of
from specparity.judging.verdicts import Outcome
from specparity.reporting.checks import Check
from specparity.reporting.report import Result
from specparity.reporting.schema import UntestedDoc
from specparity.runner.scenario import Job
from specparity.runner.waves import Played

# Of each trigger. One with a verdict is enough, and a large run must not pay for more.
_MOST_CASES, _MOST_PREFIXES = 16, 4096
# The smallest block of a prefix cache in use.
_PREFIX = 16
_BY_FAILURE = {
    "refused": "the engine refuses it",
    "crash": "the engine crashed on it",
    "hang": "the engine hung on it",
    "unavailable": "the requests could not be made",
}
_UNACCEPTED = "no draft was accepted in those cases"


class TriggerLog:
    def __init__(self, k: int) -> None:
        self._k = k
        self._triggers: dict[str, Trigger] = {}
        #: By trigger: the ids of the cases that met it, and why others fell short.
        self._met: dict[str, list[str]] = defaultdict(list)
        self._short: dict[str, str] = {}
        self._prefixes: set[tuple[int, ...]] = set()
        self._suites: set[str | None] = set()

    def record(
        self, wave: Sequence[Job], played: Played, model: ModelInfo, engine: EngineInfo, *, batches: bool
    ) -> None:
        if not self._triggers:
            self._triggers = {t.name: t for t in triggers_of(model, engine, self._k, batches=batches)}
        self._suites |= {job.source.suite for job in wave}
        wanting = [t for t in self._triggers.values() if len(self._met[t.name]) < _MOST_CASES]
        for job, output, served in zip(wave, played.outputs, self._served(wave, played, engine), strict=True):
            # These are met by name, here. Every other request must leave them alone.
            options = [Trigger(key, lambda _: False) for key in processors_of(job.request, model)]
            self._triggers |= {option.name: option for option in options if option.name not in self._triggers}
            for trigger in (*options, *(t for t in wanting if t.holds(served))):
                self._add(trigger, job, output, served)
        if len(self._prefixes) < _MOST_PREFIXES:
            self._prefixes |= {job.request.prompt_ids[:_PREFIX] for job in wave}

    def check(self, results: Mapping[str, Result]) -> Check | None:
        """A case counts only once it has a verdict, for or against."""
        judged = (Outcome.PASS, Outcome.FAIL)
        tested = [
            name
            for name in self._triggers
            if any(case_id in results and results[case_id].outcome in judged for case_id in self._met[name])
        ]
        untested = [self._why_not(trigger) for name, trigger in self._triggers.items() if name not in tested]
        figures = {"tested": tested, "not_tested": untested}
        return Check(name="coverage", outcome=Outcome.SKIPPED, figures=figures) if self._triggers else None

    def _served(self, wave: Sequence[Job], played: Played, engine: EngineInfo) -> Iterator[ServedRequest]:
        requests = [job.request for job in wave]
        together = max(map(len, played.batches), default=len(wave))
        outputs = [output if isinstance(output, Generation) else Generation() for output in played.outputs]
        tokens = sum(
            len(r.prompt_ids) + len(out.token_ids or ()) for r, out in zip(requests, outputs, strict=True)
        )
        is_split, sampled = together < len(wave), any(request.temperature for request in requests)
        queued = together > (engine.batch_size or inf)
        for request, output in zip(requests, outputs, strict=True):
            yield ServedRequest(
                request=request,
                output=output,
                counters=output.counters or played.counters,
                batch=min(together, engine.batch_size or together),
                beside_sampled=sampled and not is_split,
                overfull=not (is_split or queued) and tokens > (engine.cache_tokens or inf),
                queued=queued and engine.batch_size != 1,
                repeated=len(request.prompt_ids) > _PREFIX and request.prompt_ids[:_PREFIX] in self._prefixes,
            )

    def _add(self, trigger: Trigger, job: Job, output: Generation | Failure, served: ServedRequest) -> None:
        if isinstance(output, Failure):
            self._short[trigger.name] = _BY_FAILURE[output.kind]
        elif trigger.needs_accepted and not (served.counters and served.counters.accepted):
            self._short.setdefault(trigger.name, _UNACCEPTED)
        elif len(self._met[trigger.name]) < _MOST_CASES:
            self._met[trigger.name].append(job.case.id)

    def _why_not(self, trigger: Trigger) -> UntestedDoc:
        name, ran_standard = trigger.name, len(self._suites & FITTED.keys()) > 1
        if self._met[name]:
            return UntestedDoc(trigger=name, reason="those cases could not be judged", flag=None)
        if trigger.in_standard and not ran_standard and self._short.get(name, _UNACCEPTED) == _UNACCEPTED:
            return UntestedDoc(trigger=name, reason="these cases do not reach it", flag=STANDARD)
        if reason := self._short.get(name):
            return UntestedDoc(
                trigger=name, reason=reason, flag="--cases FILE" if reason == _UNACCEPTED else None
            )
        return UntestedDoc(trigger=name, reason=trigger.reason, flag=trigger.flag)

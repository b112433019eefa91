"""What a mutant meets: the random workload, the engines' own rules and the default run."""

import math
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from typing import Any

from specparity.backends import Failure, UsageError
from specparity.backends.errors import EngineError
from specparity.cases.selection import select, select_cases
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Result
from specparity.runner.phases.locate import needs_experiments
from specparity.runner.run import Run
from specparity.runner.session import Session
from specparity.selftest.early_end import until_failure
from specparity.selftest.rivals import TEXT_RULES, text_rules_alarmed

from .sides import Side, in_place_of_workers

#: What the workload saw, where it is something that a client can see.
VISIBLE = ("crash", "hang", "output", "logprobs", "samples")
LOWER_ACCEPTANCE, OTHER_DRAFTS, NOTHING = "lower acceptance", "other drafts", "nothing"
# Rounding moves a float32 logprob of a tiny model by about 1e-5.
_LOGPROB_TOLERANCE = 1e-2
_MORE_STEPS = 1.05
_WORKLOAD_SEED = 1


class Trials(ExitStack):
    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        with Session(config) as session:
            setup, (spec,) = session.engines.setup, session.specs.values()
            self.version = session.engines.model.engine_version
            ordinary = [session.job(item).request for item in select_cases(["smoke"], ())]
            self._ordinary = [[request] for request in ordinary] if session.independent else [ordinary]
        self._plain = self.enter_context(closing(Side(setup, None)))
        self._side = self.enter_context(closing(Side(setup, spec)))
        self._waves = self._plain.call("waves", _WORKLOAD_SEED)
        self._answers = [[side.call("answers", w) for w in self._waves] for side in (self._side, self._plain)]
        #: Those whose line the workload runs.
        self.mutants = {
            n: lines for n, lines in self._side.mutants().items() if self._side.lines & set(lines)
        }
        self._config = config

    def run_unmutated(self) -> None:
        """Before any mutant's `rivals` and `default_run`."""
        config = self._config
        assert not self.rivals(None), "The engines' own rules fail the unmutated engine."
        self._begin(None)
        with self._as_workers():
            self._session = self.enter_context(Session(config))
            self._plan = dict.fromkeys(config.specs, self._session.cases(select((), ())))
            run, _ = until_failure(partial(self._prepare, None), lambda _: False)
        #: The default run on the unmutated engine, which has its real bugs.
        self.healthy = run.report()

    def effect(self, mutant: str) -> str:
        """Other drafts give other samples from one seed, so samples count only if the drafts are equal."""
        self._begin(mutant)
        steps, healthy_steps, samples_differ = [], [], False
        for wave, *known in zip(self._waves, *self._answers, strict=True):
            try:
                answers = self._side.call("answers", wave)
            except EngineError as error:
                return error.failure.kind
            for own, healthy, plain in zip(answers, *known, strict=True):
                if own["sampled"]:
                    samples_differ |= bool(_difference(own, healthy))
                    continue
                if _difference(own, plain) and (difference := _difference(own, healthy)):
                    return difference
                steps.append(own["steps"])
                healthy_steps.append(healthy["steps"])
        if steps == healthy_steps:
            return "samples" if samples_differ else NOTHING
        slower = sum(map(len, steps)) > _MORE_STEPS * sum(map(len, healthy_steps))
        return LOWER_ACCEPTANCE if slower else OTHER_DRAFTS

    def rivals(self, mutant: str | None) -> Collection[str]:
        """Those of the engines' own rules that fail, on the smoke suite's eight prompts."""
        self._begin(mutant)
        pairs = []
        for wave in self._ordinary:
            plain = self._plain.call("generate", wave)
            try:
                pairs += zip(plain, self._side.call("generate", wave), strict=True)
            except EngineError:
                return TEXT_RULES
        return TEXT_RULES if any(isinstance(own, Failure) for _, own in pairs) else text_rules_alarmed(pairs)

    def default_run(self, mutant: str) -> dict[str, Any]:
        try:
            with self._as_workers():
                run, failure = until_failure(partial(self._prepare, mutant), self._is_new)
                if failure and needs_experiments(failure):
                    run.isolate()
        except UsageError as error:
            return {"caught_as": None, "outcome": f"error: {error}"}
        report, known = run.report(), {finding.key for finding in self.healthy.findings}
        if failure:
            finding = next(found for found in report.findings if failure in found.results)
            return {"caught_as": failure.verdict.value, "case": failure.case.id, "stage": finding.stage}
        checks = (
            found
            for found in report.findings
            if not (found.results or found.known_bug) and found.key not in known
        )
        check = next(checks, None)
        return {
            "caught_as": check and check.kind,
            "outcome": report.outcome.value,
            "stage": check and check.stage,
        }

    def _is_new(self, result: Result) -> bool:
        """Other drafts may meet a real bug in other cases. One that is not listed is told by its cause."""
        old = [r for r in self.healthy.results if r.outcome is Outcome.FAIL and r.verdict is result.verdict]
        is_by_chance = result.case.temperature and any(
            r._cause == result._cause for r in old if not r.known_bug
        )
        if result.known_bug or is_by_chance:
            return False
        return all(r.case.id != result.case.id for r in old)

    def _begin(self, mutant: str | None) -> None:
        self._plain.begin()
        self._side.begin(mutant, self.mutants.get(mutant, ()))

    def _prepare(self, mutant: str | None) -> Run:
        self._begin(mutant)
        self._session.engines.forget_speculative()
        return self._session.prepare(self._plan)

    def _as_workers(self) -> AbstractContextManager[None]:
        return in_place_of_workers(self._plain, self._side)


def _difference(own: dict[str, Any], other: dict[str, Any]) -> str | None:
    if (own["tokens"], own["ending"]) != (other["tokens"], other["ending"]):
        return "output"
    return None if _are_close(own["logprobs"], other["logprobs"]) else "logprobs"


def _are_close(own: Sequence[float], other: Sequence[float]) -> bool:
    pairs = zip(own, other, strict=False)
    return len(own) == len(other) and all(math.isclose(*pair, abs_tol=_LOGPROB_TOLERANCE) for pair in pairs)

"""What a mutant meets: the random workload, the engines' own rules and the default run."""

import math
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any
from unittest import mock

from specparity.backends import Failure, UsageError
from specparity.backends.errors import EngineError
from specparity.cases.selection import select, select_cases
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report, Result
from specparity.runner.progress import Progress
from specparity.runner.session import Session
from specparity.runner.task import RunTask
from specparity.selftest.rivals import TEXT_RULES, text_rules_alarmed

from .sides import Side, SideAsWorker

#: What the workload saw, where it is something that a client can see.
VISIBLE = ("crash", "hang", "output", "logprobs", "samples")
LOWER_ACCEPTANCE, OTHER_DRAFTS, NOTHING = "lower acceptance", "other drafts", "nothing"
# Rounding moves a float32 logprob of a tiny model by about 1e-5.
_LOGPROB_TOLERANCE = 1e-2
_MORE_STEPS = 1.05
_WORKLOAD_SEED = 1


class CaughtError(BaseException):
    """Ends a run at its first new failure."""


class NewFailures(Progress):
    """A sample may meet one of the engine's real bugs by chance, so there the cause has to be new too."""

    def __init__(self, healthy: Report) -> None:
        failed = [result for result in healthy.results if result.outcome is Outcome.FAIL]
        self._cases = {(result.case.id, result.verdict) for result in failed}
        self._causes = {(result.verdict, result._cause) for result in failed}
        self._checks = {finding.key for finding in healthy.findings}

    def judged(self, result: Result) -> None:
        if result.outcome is not Outcome.FAIL or (result.case.id, result.verdict) in self._cases:
            return
        if not result.case.temperature or (result.verdict, result._cause) not in self._causes:
            raise CaughtError(result.verdict.value, result.case.id)

    def finished(self, report: Report) -> None:
        for finding in report.findings:
            if not finding.results and finding.key not in self._checks:
                raise CaughtError(finding.kind, None)


class Trials(ExitStack):
    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        self._config = config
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
        self._healthy: Report | None = None

    @property
    def healthy(self) -> Report:
        """The default run on the unmutated engine."""
        if self._healthy is None:
            assert not self.rivals(None), "The engines' own rules fail the unmutated engine."
            self._healthy = self._run(None, Progress())
        return self._healthy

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
        failures = NewFailures(self.healthy)
        try:
            failures.finished(report := self._run(mutant, failures))
        except CaughtError as caught:
            return dict(zip(("caught_as", "case"), caught.args, strict=True))
        except UsageError as error:
            return {"caught_as": None, "outcome": f"error: {error}"}
        return {"caught_as": None, "outcome": report.outcome.value}

    def _begin(self, mutant: str | None) -> None:
        self._plain.begin()
        self._side.begin(mutant, self.mutants.get(mutant, ()))

    def _run(self, mutant: str | None, progress: Progress) -> Report:
        self._begin(mutant)
        with mock.patch("specparity.backends.engine.Worker", partial(SideAsWorker, self._plain, self._side)):
            return RunTask(self._config, select((), ()), progress).finish()


def _difference(own: dict[str, Any], other: dict[str, Any]) -> str | None:
    if (own["tokens"], own["ending"]) != (other["tokens"], other["ending"]):
        return "output"
    return None if _are_close(own["logprobs"], other["logprobs"]) else "logprobs"


def _are_close(own: Sequence[float], other: Sequence[float]) -> bool:
    pairs = zip(own, other, strict=False)
    return len(own) == len(other) and all(math.isclose(*pair, abs_tol=_LOGPROB_TOLERANCE) for pair in pairs)

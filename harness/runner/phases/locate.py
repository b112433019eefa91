"""Makes the experiments that tell where a wrong token arises. They need the speculative engine alone."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from specparity.backends import Distribution, Generation, ModelInfo, Request, UsageError
from specparity.backends.errors import EngineError
from specparity.backends.logprobs import has_raw_logits
from specparity.backends.values import Trace
from specparity.judging.coverage import processors_of
from specparity.judging.experiments import Experiments, locate_by_experiments
from specparity.judging.noise import assume_noise, is_precise
from specparity.judging.stages import ONLY_SAMPLES, Location, locate_by_symptom
from specparity.judging.verdicts import Verdict
from specparity.reporting.report import Result
from specparity.runner.pool import EnginePool
from specparity.runner.prefill_scorer import next_token
from specparity.runner.result_set import MOST_EQUAL_CHECKED, ResultSet
from specparity.runner.scenario import Job, Scenario, jobs_of, up_to
from specparity.runner.waves import Sender, send_once

_Seen = TypeVar("_Seen")
_RIGHT = {Verdict.IDENTICAL, Verdict.NEAR_TIE, Verdict.CONSISTENT}
_WRONG = {Verdict.WRONG_TOKEN, Verdict.LOGPROB_DRIFT}


def needs_experiments(result: Result) -> bool:
    """A greedy output can be had again."""
    if result.verdict not in _WRONG or result.case is None:
        return False
    is_known = locate_by_symptom(result.verdict, result._cause).stage is not None
    return bool(result.speculative.token_ids) and not (is_known or result.case.temperature)


def locate_in_samples(spec: ResultSet, case_ids: Collection[str], model: ModelInfo) -> Location:
    """Greedy requests go through all but the sampler, so they must be right, processors apart."""
    bare = [
        result
        for result in spec.results.values()
        if (case := result.case) and not case.min_tokens and case.options.keys() <= set(model.neutral_options)
    ]
    greedy = {result.verdict for result in bare if result.case and not result.case.temperature}
    is_right = bool(greedy & _RIGHT) and not greedy & _WRONG
    shows_bare = any(result.case and result.case.id in case_ids for result in bare)
    return ONLY_SAMPLES if is_right and (shows_bare or not case_ids) else Location()


class Locator:
    def __init__(
        self, engines: EnginePool, sender: Sender, result: Result, job: Job, scenario: Scenario
    ) -> None:
        self._engines, self._sender, self._result, self._request = engines, sender, result, job.request
        waves = up_to(job, scenario)
        earlier, wave = waves[:-1], waves[-1]
        self._earlier = earlier if len(jobs_of(earlier)) <= MOST_EQUAL_CHECKED else ()
        batch = next(batch for batch in sender.batches(wave) if job in batch)
        self._batch, self._index = [other.request for other in batch], batch.index(job)
        end = None if result.first_wrong is None else result.first_wrong + 1
        self._token_ids = (result.speculative.token_ids or ())[:end]
        self._dtype = engines.info.dtype if engines.info else ""
        self._tolerance = result.tolerance or assume_noise(self._dtype).tolerance

    def locate(self) -> Location:
        """Each experiment is made only if those before it have left the stage open."""
        seen = Experiments(
            prompt_length=len(self._request.prompt_ids),
            token_ids=self._token_ids,
            token_is_wrong=self._result.verdict is Verdict.WRONG_TOKEN,
            processors=_processors(self._request, self._engines.model),
            is_precise=is_precise(self._dtype),
            trace=self._again(self._trace),
        )
        if seen.trace and seen.trace.difference:
            return locate_by_experiments(seen)
        if not seen.token_is_wrong:
            # The tokens come again whether or not the fault does.
            recurs = seen.trace and _unless_it_fails(self._has_same_logprobs_alone)
            return locate_by_experiments(seen) if recurs else Location()
        if seen.processors:
            seen = replace(seen, right_without_processors=_unless_it_fails(self._is_right_without_processors))
        else:
            seen = replace(
                seen,
                own=self._again(self._own_logprobs),
                right_after_prefill=_unless_it_fails(self._is_right_after_prefill),
            )
        return locate_by_experiments(seen)

    def _again(self, experiment: Callable[[], tuple[Sequence[int], _Seen] | None]) -> _Seen | None:
        """An experiment counts only if it gives the same output. That may take the same history."""
        may_restart = self._engines.setup.spec_url is None and bool(self._earlier or self._batch[1:])
        for restart in (False, True) if may_restart else (False,):
            if restart:
                self._engines.forget_speculative()
                _unless_it_fails(lambda: send_once(self._earlier, self._sender))
            if (outcome := _unless_it_fails(experiment)) is None:
                return None
            if tuple(outcome[0][: len(self._token_ids)]) == self._token_ids:
                return outcome[1]
        return None

    def _trace(self) -> tuple[Sequence[int], Trace] | None:
        trace = self._sender().trace(self._batch, self._index, self._token_ids)
        return (trace.token_ids, trace) if trace else None

    def _own_logprobs(self) -> tuple[Sequence[int], Sequence[Distribution]] | None:
        output, count = self._sender().generate(self._batch, logprobs=True)[self._index], len(self._token_ids)
        if not isinstance(output, Generation) or len(output.logprobs or ()) < count:
            return None
        return output.token_ids or (), (output.logprobs or ())[:count]

    def _has_same_logprobs_alone(self) -> bool:
        (output,), before = self._sender().generate([self._request]), self._result.speculative.logprobs
        if not (isinstance(output, Generation) and output.logprobs and before):
            return False
        pairs = zip(output.logprobs, before, strict=False)
        return all(math.isclose(now.logprob, then.logprob, abs_tol=self._tolerance) for now, then in pairs)

    def _is_right_without_processors(self) -> bool | None:
        bare = replace(_without_processors(self._request, self._engines.model), stop=(), stop_token_ids=())
        batch = [bare if at == self._index else other for at, other in enumerate(self._batch)]
        output = self._sender().generate(batch)[self._index]
        token_ids = output.token_ids if isinstance(output, Generation) else None
        scores = self._sender().score(bare, token_ids) if token_ids else None
        return all(score.regret <= self._tolerance for score in scores) if scores else None

    def _is_right_after_prefill(self) -> bool | None:
        if not self._request.prompt_ids or not has_raw_logits(replace(self._request, options={})):
            return None
        (output,) = self._sender().generate([next_token(self._request, self._token_ids[:-1])])
        token_ids = output.token_ids if isinstance(output, Generation) else None
        return token_ids[0] != self._token_ids[-1] if token_ids else None


def _processors(request: Request, model: ModelInfo) -> list[str]:
    options = processors_of(request, model)
    return ["min_tokens", *options] if request.min_tokens else options


def _without_processors(request: Request, model: ModelInfo) -> Request:
    options = {name: value for name, value in request.options.items() if name in model.neutral_options}
    return replace(request, min_tokens=0, options=options)


def _unless_it_fails(experiment: Callable[[], _Seen]) -> _Seen | None:
    """The finding stands without it."""
    with suppress(EngineError, UsageError):
        return experiment()
    return None

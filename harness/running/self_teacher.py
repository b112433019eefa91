"""Stands in for the plain side when there is only the speculative server."""

from collections.abc import Sequence
from dataclasses import replace

from specparity.backends import Generation
from specparity.backends.errors import EngineError
from specparity.judging.alone import first_doubt
from specparity.judging.noise import Noise, assume_noise
from specparity.judging.trial import Evidence, Trial
from specparity.running.engines import Engines
from specparity.running.scenario import Scenario, jobs_of


class SelfTeacher:
    cached_cases = 0

    def __init__(self, engines: Engines) -> None:
        self._engines = engines
        self.noise: Noise | None = None

    def begin(self) -> None:
        return

    def outputs(self, scenario: Scenario) -> Sequence[None]:
        return [None] * len(jobs_of(scenario))

    def weigh(self, trial: Trial) -> tuple[Evidence, Noise]:
        assert isinstance(trial.speculative, Generation)
        assert self._engines.info is not None
        noise = self.noise = assume_noise(self._engines.info.dtype)
        request, token_ids = trial.request, trial.speculative.token_ids or ()
        try:
            evidence = Evidence(teacher_on_speculative=self._engines.any().score(request, token_ids))
        except EngineError as error:
            return Evidence(gap=f"Scoring failed ({error})"), noise
        if (position := first_doubt(evidence, noise)) is not None:
            # A request's first token comes from prefill, through the real sampler, with no draft.
            prefix = (*request.prompt_ids, *token_ids[:position])
            probe = replace(request, prompt_ids=prefix, prompt=None, max_tokens=1, stream=False, options={})
            (answer,) = self._engines.any().generate([probe])
            if isinstance(answer, Generation) and answer.token_ids:
                evidence = replace(evidence, undrafted_token=answer.token_ids[0])
        return evidence, noise

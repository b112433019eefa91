"""Scores with the speculative engine's own prefill, where the plain side is missing or would cost a start."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from specparity.backends import Distribution, Failure, Generation, Request
from specparity.backends.errors import EngineError
from specparity.judging.alone import first_doubt
from specparity.judging.noise import Noise, assume_noise, decodes_from_raw_logits
from specparity.judging.pairs import Evidence, OutputPair, as_greedy
from specparity.runner.pool import EnginePool
from specparity.runner.scenario import Job, Scenario
from specparity.runner.waves import play

# Each takes two requests. With these, a skew of about seven points can be told from scores that are off.
UNDRAFTED_SAMPLES = 512


class PrefillScorer:
    def __init__(self, engines: EnginePool) -> None:
        self._engines = engines
        # Far from those that people choose.
        self._seeds = count(1 << 30)
        self.noise: Noise | None = None

    def begin(self) -> None:
        return

    def outputs(self, scenario: Scenario) -> Mapping[Job, Generation | Failure]:
        return {}

    def weigh(self, pair: OutputPair) -> tuple[Evidence, Noise]:
        assert isinstance(pair.speculative, Generation)
        assert self._engines.info is not None
        noise = self.noise = assume_noise(self._engines.info.dtype)
        request, token_ids = pair.request, pair.speculative.token_ids or ()
        try:
            evidence = Evidence(
                prefill_on_speculative=self._engines.last_speculative().score(request, token_ids)
            )
        except EngineError as error:
            return Evidence(gap=f"Scoring failed ({error})"), noise
        if (position := first_doubt(evidence, noise)) is not None:
            (answer,) = self._engines.last_speculative().generate([next_token(request, token_ids[:position])])
            if isinstance(answer, Generation) and answer.token_ids:
                evidence = replace(evidence, undrafted_token=answer.token_ids[0])
        return evidence, noise

    def distributions(self, request: Request, token_ids: tuple[int, ...]) -> Sequence[Distribution]:
        if decodes_from_raw_logits(as_greedy(request), self._engines.model):
            with contextlib.suppress(EngineError):
                return self._engines.last_speculative().distributions(request, token_ids) or ()
        return ()

    def undrafted(
        self, samples: Sequence[tuple[Job, tuple[int, ...]]]
    ) -> list[tuple[Job, Generation | Failure]]:
        """The control for sampled outputs: one token each, after prefixes spread evenly over them."""
        prefixes = [(job, token_ids[:end]) for job, token_ids in samples for end in range(len(token_ids))]
        step = max(len(prefixes) / UNDRAFTED_SAMPLES, 1)
        chosen = [prefixes[int(number * step)] for number in range(min(len(prefixes), UNDRAFTED_SAMPLES))]
        wave = tuple(
            replace(job, request=replace(next_token(job.request, prefix), seed=next(self._seeds)))
            for job, prefix in chosen
        )
        return (
            list(zip(wave, next(play((wave,), self._engines.last_speculative)).outputs, strict=True))
            if wave
            else []
        )


def next_token(request: Request, token_ids: Sequence[int]) -> Request:
    """A request's first token comes from prefill, through the real sampler, with no draft."""
    prefix = (*request.prompt_ids, *token_ids)
    bare = replace(request, stream=False, n=1, join_after=0, aborted_of=None, preempt_after=0, options={})
    return replace(bare, prompt_ids=prefix, prompt=None, max_tokens=1)

"""The plain side of a run: its outputs, its scores and its noise, each computed once and cached."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from specparity.backends import Distribution, Failure, Generation, Request, UsageError
from specparity.backends.errors import EngineError
from specparity.judging.noise import Noise, decodes_from_raw_logits, measure_noise
from specparity.judging.oracle import teacher_acquits
from specparity.judging.trial import Evidence, Scores, Trial, as_greedy
from specparity.running.cache import PlainCache
from specparity.running.engines import Engines
from specparity.running.meter import Meter
from specparity.running.progress import Progress
from specparity.running.scenario import Job, Scenario, jobs_of
from specparity.running.waves import announce, play

# Some thousands of tokens. More would cost a pass each and barely move the largest regret.
NOISE_SAMPLE_CASES = 64
_Method = Literal["score", "follow", "distributions"]


class Baseline:
    def __init__(
        self,
        scenarios: Sequence[Scenario],
        engines: Engines,
        cache: PlainCache,
        progress: Progress,
        meter: Meter,
    ) -> None:
        self._meter = meter
        self._scenarios = scenarios
        self._engines = engines
        self._cache = cache
        self._progress = progress
        self._outputs: dict[Scenario, Sequence[Generation | Failure]] = {}
        self._scores: dict[tuple[str, int, tuple[int, ...]], Scores | None] = {}
        self._gap = ""
        #: Measured only once some outputs have parted.
        self.noise: Noise | None = None
        self.cached_cases = 0

    def begin(self) -> None:
        """Read the cache. If the plain engine is needed and leaves no room, finish with it now."""
        for scenario in self._scenarios:
            if (outputs := self._cache.get("outputs", _requests(scenario))) is not None:
                self._outputs[scenario] = outputs
                self.cached_cases += len(outputs)
        if len(self._outputs) < len(self._scenarios):
            self._engines.plain()
            if not self._engines.has_room():
                for scenario in self._scenarios:
                    self.outputs(scenario)

    def outputs(self, scenario: Scenario) -> Sequence[Generation | Failure]:
        if scenario not in self._outputs:
            announce(self._progress, scenario, "plainly")
            waves = list(play(scenario, self._engines.plain))
            for wave, played in zip(scenario, waves, strict=True):
                self._meter.record(None, wave, played)
            outputs = self._outputs[scenario] = [output for wave in waves for output in wave.outputs]
            if any(isinstance(out, Generation) and out.counters and out.counters.drafted for out in outputs):
                raise UsageError(
                    "The plain side speculates too: it reports drafts. Turn that off, or swap the sides."
                )
            self._keep(scenario, outputs)
        return self._outputs[scenario]

    def redraw(self, wave: Sequence[Job]) -> Sequence[Generation | Failure]:
        """Outputs for jobs that are not the run's own, and so count in none of its figures."""
        scenario = (tuple(wave),)
        outputs: Sequence[Generation | Failure] | None = self._cache.get("outputs", _requests(scenario))
        if outputs is None:
            outputs = next(play(scenario, self._engines.plain)).outputs
            self._keep(scenario, outputs)
        return outputs

    def distributions(self, request: Request, token_ids: tuple[int, ...]) -> Sequence[Distribution]:
        """What a sampled request draws from, before its temperature, for as many tokens as can be had."""
        greedy, model = as_greedy(request), self._engines.model
        methods: list[_Method] = ["follow"]
        if decodes_from_raw_logits(greedy, model):
            # Past these, RoPE may depend on the length of the whole, so that one pass is not the loop.
            lengths = (model.boundaries.get(name, math.inf) for name in ("original length", "trained length"))
            crosses = len(request.prompt_ids) + len(token_ids) > min(lengths)
            methods.insert(crosses, "distributions")
        best: Sequence[Distribution] = ()
        for method in methods:
            rows = self._ask(method, greedy, token_ids) or ()
            best = max(best, list(map(Distribution.of_score, rows)) if method == "follow" else rows, key=len)
            if best and len(best) >= len(token_ids) - 1:
                break
        return best

    def weigh(self, trial: Trial) -> tuple[Evidence, Noise]:
        """The scores that it takes to judge outputs that have parted, the cheap ones first."""
        assert isinstance(trial.plain, Generation)
        assert isinstance(trial.speculative, Generation)
        noise = self.noise = self.noise or self._measure_noise()
        request, evidence, self._gap = trial.request, Evidence(), ""
        if decodes_from_raw_logits(request, trial.model):
            evidence = Evidence(
                teacher_on_plain=self._score("score", request, trial.plain),
                teacher_on_speculative=self._score("score", request, trial.speculative),
            )
        if not teacher_acquits(trial, evidence, noise):
            evidence = replace(evidence, own=self._score("follow", request, trial.speculative))
        return replace(evidence, gap=self._gap), noise

    def _keep(self, scenario: Scenario, outputs: Sequence[Generation | Failure]) -> None:
        # A failure may be the machine's passing trouble.
        if all(isinstance(output, Generation) for output in outputs):
            self._cache.put(outputs, "outputs", _requests(scenario))

    def _measure_noise(self) -> Noise:
        sample: list[Scores] = []
        for scenario in self._scenarios:
            if len(sample) >= NOISE_SAMPLE_CASES:
                break
            for job, output in zip(jobs_of(scenario), self.outputs(scenario), strict=True):
                wanted = len(sample) < NOISE_SAMPLE_CASES and decodes_from_raw_logits(
                    job.request, self._engines.model
                )
                if wanted and isinstance(output, Generation):
                    self._progress.doing("Measuring the rounding noise")
                    sample.append(self._score("score", job.request, output) or ())
        assert self._engines.info is not None
        return measure_noise(self._engines.info.dtype, sample)

    def _score(self, method: _Method, request: Request, output: Generation) -> Scores | None:
        # Tokens past the budget are the length rule's concern, and may not fit in the context.
        token_ids = (output.token_ids or ())[: request.max_tokens]
        known_as = (method, id(request), token_ids)
        if known_as not in self._scores:
            self._scores[known_as] = self._ask(method, request, token_ids)
        return self._scores[known_as]

    def _ask(self, method: _Method, request: Request, token_ids: tuple[int, ...]) -> tuple[Any, ...] | None:
        scores: tuple[Any, ...] | None = self._cache.get(method, request, token_ids)
        if scores is None:
            try:
                scores = getattr(self._engines.plain(), method)(request, token_ids)
            except EngineError as error:
                self._gap = f"scoring failed on the plain engine ({error})"
            if scores is not None:
                self._cache.put(scores, method, request, token_ids)
        return scores


def _requests(scenario: Scenario) -> list[list[Request]]:
    return [[job.request for job in wave] for wave in scenario]

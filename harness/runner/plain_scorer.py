"""The plain side of a run: its outputs, its scores and its noise, each computed once and cached."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Literal

from specparity.backends import Distribution, Failure, Generation, Request, UsageError
from specparity.backends.errors import EngineError
from specparity.judging.noise import (
    Noise,
    crosses_rope_length,
    decodes_from_raw_logits,
    measure_noise,
    suits_prefill,
)
from specparity.judging.oracle import prefill_acquits, prefill_doubt
from specparity.judging.pairs import Evidence, OutputPair, Scores, as_greedy
from specparity.judging.screen import can_screen
from specparity.runner.acceptance_stats import AcceptanceStats
from specparity.runner.cache import PlainCache
from specparity.runner.pool import EnginePool
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job, Scenario, in_waves, jobs_of
from specparity.runner.waves import Sender, announce, outputs_of, play_wave
from specparity.spool import Spool

# Some thousands of tokens. More would cost a pass each and barely move the largest regret.
NOISE_SAMPLE_CASES = 64
# Of a made-up prompt. A longer one costs a whole prefill for a dozen tokens' scores.
_LONGEST_SCORED_FOR_NOISE = 256
# The scores of a token take most of a kilobyte, and the disk has them too.
_MOST_TOKENS_REMEMBERED = 32_768
_Method = Literal["score", "follow", "distributions"]
Output = Generation | Failure
_Outputs = Sequence[Output]


class PlainScorer:
    def __init__(
        self,
        scenarios: Sequence[Scenario],
        engines: EnginePool,
        cache: PlainCache,
        progress: Progress,
        stats: AcceptanceStats,
        *,
        screen: bool,
    ) -> None:
        self._scenarios = scenarios
        self._engines = engines
        self._cache = cache
        self._progress = progress
        self._stats = stats
        self.sender = Sender(engines.plain)
        self.notes: list[str] = []
        #: Of each scenario, what must be decoded plainly in any event.
        self._parts = {id(whole): self._unscreened(whole) if screen else whole for whole in scenarios}
        self._spool = Spool()
        self._outputs: dict[Scenario, Mapping[Job, Output]] = {}
        # A large scenario is slow to hash, and is asked for at each wave.
        self._by_identity: dict[int, Mapping[Job, Output]] = {}
        self._cached: set[Scenario] = set()
        self._further: dict[tuple[str, Scenario], _Outputs] = {}
        self._scores: dict[tuple[str, int, tuple[int, ...]], Scores | None] = {}
        self._tokens_remembered = 0
        self._gap = ""
        #: Measured only once some outputs have diverged.
        self.noise: Noise | None = None
        #: The largest regret beyond the noise that one run of a case has shown, and another not.
        self.worst_regret = 0.0
        #: Of the stop rules that have been put to the test.
        self.breaks_rule: dict[str, bool] = {}
        #: Whether some of the run's evidence may come from an earlier command.
        self.leans_on_cache = False

    @property
    def cached_cases(self) -> int:
        return sum(len(self._outputs[scenario]) for scenario in self._cached)

    def drop_cache(self) -> set[Scenario]:
        """From here on, all is asked of the plain engine anew. Returns the scenarios that came from it."""
        self._cache.discard()
        cached, self._cached = self._cached, set()
        self._outputs = {key: outputs for key, outputs in self._outputs.items() if key not in cached}
        self._by_identity, self._further, self._scores, self.breaks_rule = {}, {}, {}, {}
        self._tokens_remembered, self.noise, self.worst_regret = 0, None, 0.0
        return cached

    def begin(self) -> None:
        """Read the cache. If the plain engine is needed and leaves no room, finish with it now."""
        if missing := [part for part in self._parts.values() if part and not self._recall(part)]:
            self._engines.plain()
            for part in () if self._engines.has_room() else missing:
                self.all_outputs(part)

    def outputs(self, scenario: Scenario) -> Mapping[Job, Output]:
        """Of one of the run's scenarios, less the cases that are to be screened."""
        if id(scenario) not in self._by_identity:
            part = self._parts[id(scenario)]
            self._by_identity[id(scenario)] = self.all_outputs(part) if part else {}
        return self._by_identity[id(scenario)]

    def all_outputs(self, scenario: Scenario) -> Mapping[Job, Output]:
        if not self._recall(scenario):
            announce(self._progress, scenario, "plainly")
            outputs: dict[Job, Output] = {}
            keys = self._cache.wave_keys("outputs", _requests(scenario))
            for wave, key in zip(scenario, keys, strict=True):
                played = play_wave(wave, self.sender)
                self._stats.record(None, wave, played)
                if any(
                    isinstance(out, Generation) and out.counters and out.counters.drafted
                    for out in played.outputs
                ):
                    raise UsageError(
                        "The plain side speculates too: it reports drafts. Turn that off, or swap the sides."
                    )
                if played.together:
                    self._split(played.batches, played.together)
                elif not any(job in self.sender.batch_of for job in wave):
                    self._keep(key, played.outputs)
                outputs.update(self._spooled(wave, played.outputs))
            self._outputs[scenario] = outputs
        return self._outputs[scenario]

    def redraw(self, wave: Sequence[Job]) -> _Outputs:
        """Outputs for jobs that are not the run's own, and so count in none of its figures."""
        return self._decode("outputs", (tuple(wave),))

    def again(self, scenario: Scenario) -> _Outputs:
        return self._decode("again", scenario)

    def with_logprobs(self, scenario: Scenario) -> _Outputs:
        return self._decode("logprobs", scenario)

    def distributions(self, request: Request, token_ids: tuple[int, ...]) -> Sequence[Distribution]:
        """What a sampled request draws from, before its temperature, for as many tokens as can be had."""
        greedy, model = as_greedy(request), self._engines.model
        methods: list[_Method] = ["follow"]
        if decodes_from_raw_logits(greedy, model):
            methods.insert(crosses_rope_length(request, len(token_ids), model), "distributions")
        best: Sequence[Distribution] = ()
        for method in methods:
            rows = self._ask(method, greedy, token_ids) or ()
            if method == "follow":
                # A score that lists one token is no distribution.
                rows = tuple(map(Distribution.of_score, takewhile(lambda score: score.top[1:], rows)))
            best = max(best, rows, key=len)
            if best and len(best) >= len(token_ids) - 1:
                break
        return best

    def prefill(self, request: Request, output: Generation) -> Scores | None:
        return self._score("score", request, output.token_ids)

    def weigh(self, pair: OutputPair) -> tuple[Evidence, Noise]:
        """The scores that it takes to judge outputs that have diverged, the cheap ones first."""
        assert isinstance(pair.plain, Generation)
        assert isinstance(pair.speculative, Generation)
        noise = self.measured_noise()
        request, token_ids = pair.request, pair.speculative.token_ids or ()
        evidence, self._gap = Evidence(), ""
        if decodes_from_raw_logits(request, pair.model):
            evidence = Evidence(
                prefill_on_plain=self.prefill(request, pair.plain),
                prefill_on_speculative=self.prefill(request, pair.speculative),
            )
        if not prefill_acquits(pair, evidence, noise):
            # The loop is slow, and if it confirms the prefill's first doubt the rest is not needed.
            doubt = prefill_doubt(pair, evidence, noise)
            own = None if doubt is None else self._score("follow", request, token_ids[: doubt + 1])
            if not own or all(map(noise.explains, own)) or not own[-1].exact:
                own = self._score("follow", request, token_ids)
            evidence = replace(evidence, own=own)
        return replace(evidence, gap=self._gap), noise

    def measured_noise(self) -> Noise:
        if self.noise is None:
            sample = [
                scores for _, scores in zip(range(NOISE_SAMPLE_CASES), self._prefill_scores(), strict=False)
            ]
            assert self._engines.info is not None
            self.noise = measure_noise(self._engines.info.dtype, sample)
        return self.noise

    def prefill_agrees(self) -> list[bool]:
        """With each plain output so far that it should agree with."""
        assert self._engines.info is not None
        noise, model = measure_noise(self._engines.info.dtype, []), self._engines.model
        prefilled = (
            self.prefill(job.request, output)
            for outputs in list(self._outputs.values())
            for job, output in outputs.items()
            if isinstance(output, Generation) and suits_prefill(job.request, model)
        )
        return [bool(scores and all(map(noise.explains, scores))) for scores in prefilled]

    def _prefill_scores(self) -> Iterator[Scores]:
        # Cases that differ only in their stops have the same rounding.
        prompts: set[object] = set()
        for whole in self._scenarios:
            jobs = jobs_of(whole)
            # A screened run must not decode all its cases for the sake of the noise.
            is_screened = self._parts[id(whole)] is not whole
            if is_screened and len(jobs) > NOISE_SAMPLE_CASES and not self._recall(whole):
                sample = in_waves(jobs[:NOISE_SAMPLE_CASES])
                outputs: Mapping[Job, Output] = dict(
                    zip(jobs_of(sample), self._decode("outputs", sample), strict=True)
                )
            else:
                outputs = self.all_outputs(whole)
            for job, output in outputs.items():
                prompt = job.request.prompt_ids or job
                is_raw = decodes_from_raw_logits(job.request, self._engines.model)
                is_dear = job.is_fitted and len(job.request.prompt_ids) > _LONGEST_SCORED_FOR_NOISE
                if isinstance(output, Generation) and is_raw and prompt not in prompts and not is_dear:
                    prompts.add(prompt)
                    self._progress.doing("Measuring the rounding noise")
                    yield self.prefill(job.request, output) or ()

    def _unscreened(self, scenario: Scenario) -> Scenario:
        return in_waves(
            [job for job in jobs_of(scenario) if not can_screen(job.request, self._engines.model)]
        )

    def _recall(self, scenario: Scenario) -> bool:
        """All its waves or none: what an engine gives may depend on what it ran before."""
        if scenario not in self._outputs:
            outputs: dict[Job, Output] = {}
            for wave, key in zip(
                scenario, self._cache.wave_keys("outputs", _requests(scenario)), strict=True
            ):
                if (kept := self._from_cache(key)) is None:
                    return False
                outputs.update(self._spooled(wave, kept))
            self._outputs[scenario] = outputs
            self._cached.add(scenario)
        return scenario in self._outputs

    def _decode(self, name: str, scenario: Scenario) -> _Outputs:
        if (name, scenario) not in self._further:
            key = (f"further {name}", _requests(scenario))
            if (outputs := self._from_cache(key)) is None:
                outputs = outputs_of(scenario, self.sender, logprobs=name == "logprobs")
                self._keep(key, outputs)
            self._further[name, scenario] = outputs
        return self._further[name, scenario]

    def _split(self, batches: Sequence[Sequence[Job]], failure: Failure) -> None:
        """Such a wave is not cached, since the speculative side must learn of its batches in every run."""
        self.sender.batch_of.update({job: batch[0] for batch in batches for job in batch})
        count, largest = sum(map(len, batches)), max(map(len, batches), default=1)
        how = "one by one" if largest == 1 else f"in batches of up to {largest}"
        self.notes.append(
            f"The engine fails without speculation when {count} requests run together ({failure.message}), "
            f"so both sides ran them {how}."
        )

    def _spooled(self, wave: Sequence[Job], outputs: _Outputs) -> Iterator[tuple[Job, Output]]:
        for job, output in zip(wave, outputs, strict=True):
            yield job, self._spool.keep(output) if isinstance(output, Generation) else output

    def _from_cache(self, *key: object) -> Any:
        reads = self._cache.inherited_reads
        value = self._cache.get(*key)
        self.leans_on_cache |= self._cache.inherited_reads > reads
        return value

    def _keep(self, key: object, outputs: _Outputs) -> None:
        # A failure may be the machine's passing trouble.
        if all(isinstance(output, Generation) for output in outputs):
            self._cache.put(outputs, key)

    def _score(self, method: _Method, request: Request, token_ids: tuple[int, ...] | None) -> Scores | None:
        # Tokens past the budget are the length rule's concern, and may not fit in the context.
        token_ids = (token_ids or ())[: request.max_tokens]
        known_as = (method, id(request), token_ids)
        if known_as not in self._scores:
            self._scores[known_as] = self._ask(method, request, token_ids)
            self._tokens_remembered += len(token_ids)
            while self._tokens_remembered > _MOST_TOKENS_REMEMBERED and len(self._scores) > 1:
                oldest = next(iter(self._scores))
                self._tokens_remembered -= len(oldest[-1])
                del self._scores[oldest]
        return self._scores[known_as]

    def _ask(self, method: _Method, request: Request, token_ids: tuple[int, ...]) -> tuple[Any, ...] | None:
        scores: tuple[Any, ...] | None = self._from_cache(method, request, token_ids)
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

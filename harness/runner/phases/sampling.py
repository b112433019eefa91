"""Gathers one spec's samples for the sampling check, and draws more where its cases give too few."""

import contextlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, islice, takewhile

from specparity.backends import Counters, Distribution, Failure, Generation, Request
from specparity.backends.errors import EngineError
from specparity.backends.logprobs import has_raw_logits
from specparity.backends.values import is_crash_or_hang
from specparity.cases.tiny.store import is_tiny
from specparity.judging.evidence import STOP_RULES, may_fail_by_chance, may_share_breach, shared_breach
from specparity.judging.judge import judge_by_rules
from specparity.judging.noise import measure_noise
from specparity.judging.pairs import Judgement, OutputPair, no_baseline
from specparity.judging.sampling.draws import Draw, independent
from specparity.judging.sampling.events import Observation, observe
from specparity.judging.sampling.pool import FALSE_ALARM_RATE, Pool
from specparity.judging.verdicts import Outcome
from specparity.known_bugs.listing import KnownBug
from specparity.reporting.checks import Check
from specparity.runner.context import RunContext
from specparity.runner.phases.stop_rules import plain_breaks
from specparity.runner.prefill_scorer import PrefillScorer
from specparity.runner.result_set import CaseState, ResultSet
from specparity.runner.scenario import Job, shuffled
from specparity.runner.waves import play, wave_slices

# Tokens and samples to reach: first always, then if that leaves a doubt. A greedy sampler shows within
# 2,000 tokens (docs/benchmark.md), and a symptom needs 15 samples that show it.
FIRST_ROUND, SECOND_ROUND = (2000, 1), (5000, 48)
BRIEF_ROUND = 1000, 1
# Each further sample costs a prefill, however few tokens it gives.
MOST_FURTHER_SAMPLES = 256
_WAVE = 16
_LEFT_TO_COPY = (
    "It breaks no rule, but its distribution was not tested: prompt logprobs ignore grammars, penalties and "
    "images. Its greedy copy has the verdict."
)


@dataclass
class _Sample:
    job: Job
    plain: Generation | Failure | None
    speculative: Generation | Failure | None
    further: bool = True


class SamplingCheck:
    def __init__(self, context: RunContext, spec: ResultSet, cases: Sequence[CaseState]) -> None:
        self._context, self._spec, self._cases = context, spec, cases
        self._scorer, self._engines, self._progress = context.scorer, context.engines, context.progress
        self._speculative = context.speculative(spec)
        self._wave = 1 if context.independent else _WAVE
        self._samples = [_Sample(case.job, case.pair.plain, case.output, further=False) for case in cases]
        self._samples += [sample for case in cases for sample in _other_choices(case)]
        self._counters: list[Counters | None] = [case.output.counters for case in cases]
        given = sorted((case.job for case in cases), key=shuffled)
        #: The cases that are drawn no further, since a sample of theirs has failed, perhaps by chance.
        self._dropped: set[str] = set()
        rounds = takewhile(lambda _: len(self._dropped) < len(given), count())
        self._jobs = (_reseeded(job, n) for n in rounds for job in given if job.case.id not in self._dropped)
        self._reseeded = 0
        #: How the check fails by a known bug.
        self._known: Check | None = None
        self._drafter: dict[tuple[Job, tuple[int, ...]], Sequence[Distribution]] = {}
        self._drafter_answers = True
        self._observed: dict[tuple[Job, tuple[int, ...]], Observation | None] = {}

    def draw(self, goal: tuple[int, int] = FIRST_ROUND) -> None:
        """All that needs the speculative engine, so that it can then make way for the plain one."""
        given = [sample.job for sample in self._samples]
        flags = independent(job.request for job in given)
        # Cases that share a seed cannot be pooled as they are, and none may go untested.
        shared = (
            [job for job, flag in zip(given, flags, strict=True) if not flag] if goal == FIRST_ROUND else []
        )
        if goal == FIRST_ROUND and self._must_be_brief():
            goal = BRIEF_ROUND
        if shared or self._missing(*goal):
            self._progress.doing(f"Drawing further samples of the sampled cases, to {goal[0]:,} tokens")
        self._reseeded += len(shared)
        self._draw(tuple(_reseeded(job, -1) for job in shared))
        while jobs := tuple(islice(self._jobs, min(self._missing(*goal), self._wave))):
            self._draw(jobs)
        self._ask_drafter([(sample.job, sample.speculative) for sample in self._samples])

    def judge(self) -> None:
        """It keeps nothing of the plain side's from an earlier call, which may have come from the cache."""
        self._observed.clear()
        self._known = None
        plain = {case.job: case.pair.plain for case in self._cases}
        for sample in self._samples:
            sample.plain = plain.get(sample.job)
        pool = self._pool_with_control()
        if pool.wants_more:
            self.draw(SECOND_ROUND)
            pool = self._pool_with_control()
        check, judgements = _as_check(pool), pool.judgements()
        if struck := self._struck_by_known_bugs(pool):
            # What is left is judged by itself, so that another fault still shows.
            rest = pool.without(struck)
            known, check = check, _as_check(rest)
            if known.outcome is Outcome.FAIL:
                cases = tuple(dict.fromkeys(draw.case_id for draw in struck))
                self._known = self._known or replace(
                    known, cases=cases, known_bug=next(iter(struck.values()))
                )
            judgements = {case: _set_aside(found) for case, found in judgements.items()} | rest.judgements()
            check = check if rest.by_draw else replace(check, outcome=Outcome.SKIPPED, message="")
        if self._known and check.outcome is not Outcome.FAIL:
            known, allowed = self._known, self._context.config.allow_known_bugs
            check = replace(known, lines=check.lines, figures=check.figures, allowed=allowed)
        self._spec.checks["sampling"] = check
        for case in self._cases:
            case.among_others = judgements[case.case_id]
        self._leave_to_greedy_copies(check)

    def _leave_to_greedy_copies(self, check: Check) -> None:
        """No number of samples can pass under a grammar, so a logged request's greedy copy decides."""
        neutral = self._engines.model.neutral_options
        copied = [
            c for c in self._cases if c.job.source.logged and not has_raw_logits(c.job.request, neutral)
        ]
        for case in copied:
            if case.among_others and case.among_others.outcome is Outcome.INCONCLUSIVE:
                case.among_others = replace(case.among_others, outcome=Outcome.SKIPPED, message=_LEFT_TO_COPY)
        if len(copied) == len(self._cases) and check.outcome is Outcome.INCONCLUSIVE:
            self._spec.checks["sampling"] = replace(check, outcome=Outcome.SKIPPED)

    def _must_be_brief(self) -> bool:
        """One by one on a real model, a whole round would take longer than the rest of `standard`."""
        is_slow = self._context.independent and not is_tiny(self._context.config.setup.model)
        return is_slow and all(case.job.is_fitted for case in self._cases)

    def _struck_by_known_bugs(self, pool: Pool) -> dict[Draw, KnownBug]:
        """Only where something fails: the samples that a known bug has spoilt, or can have skewed."""
        if Outcome.FAIL not in (pool.conclusion[0], *(found.outcome for found in pool.by_draw.values())):
            return {}
        cases, matcher = {case.case_id: case.job.case for case in self._cases}, self._spec.matcher
        bugs = {
            draw: matcher.of_case(cases[draw.case_id], draw.pair, found)
            for draw, found in pool.by_draw.items()
        }
        return {draw: bug for draw, bug in bugs.items() if bug}

    def _is_explained(self, job: Job, pair: OutputPair, judgement: Judgement) -> bool:
        """A further sample may break a stop rule as the cases do. That is no finding of its own."""
        if judgement.outcome is not Outcome.FAIL or judgement.cause not in STOP_RULES:
            return False
        bug = self._spec.matcher.of_case(job.case, pair, judgement)
        failed = (result for result in self._spec.results.values() if result.outcome is Outcome.FAIL)
        if any((result._cause, result.known_bug) == (judgement.cause, bug) for result in failed):
            return True
        if bug and not self._known:
            message = f"A further sample, of {job.case.id}, fails ({judgement.verdict}). {judgement.message}"
            self._known = Check(
                name="sampling", outcome=Outcome.FAIL, message=message, cases=(job.case.id,), known_bug=bug
            )
        return bug is not None

    def _draw(self, jobs: tuple[Job, ...]) -> None:
        for wave in (jobs[part] for part in wave_slices(jobs, self._wave, self._engines.info)):
            (played,) = play((wave,), self._speculative)
            self._counters.append(played.counters)
            self._samples += [_Sample(job, None, out) for job, out in zip(wave, played.outputs, strict=True)]
            self._dropped |= {
                job.case.id
                for job, out in zip(wave, played.outputs, strict=True)
                if self._is_unlucky(job, out)
            }
            # Each further crash would cost a start, and the first decides.
            if any(map(is_crash_or_hang, played.outputs)):
                return

    def _is_unlucky(self, job: Job, output: Generation | Failure | None) -> bool:
        pair = OutputPair(request=job.request, model=self._engines.model, plain=None, speculative=output)
        return isinstance(output, Failure) and output.kind == "crash" and may_fail_by_chance(pair)

    def _missing(self, tokens: int, samples: int) -> int:
        flags = independent(sample.job.request for sample in self._samples)
        drawn = [
            sample for sample, flag in zip(self._samples, flags, strict=True) if flag and sample.speculative
        ]
        drawn = [sample for sample in drawn if not self._is_unlucky(sample.job, sample.speculative)]
        if any(isinstance(sample.speculative, Failure) for sample in drawn):
            return 0
        have = sum(_length(sample.job.request, sample.speculative) - 1 for sample in drawn)
        wanted = max(math.ceil((tokens - have) * len(drawn) / have), samples - len(drawn)) if have > 0 else 0
        return max(
            min(wanted, MOST_FURTHER_SAMPLES + self._reseeded - sum(sample.further for sample in drawn)), 0
        )

    def _pool_with_control(self) -> Pool:
        pool = self._pool()
        lacking = [sample for sample in self._samples if sample.plain is None and sample.speculative]
        if not (pool.needs_control and lacking):
            return pool
        self._progress.doing("Drawing samples without drafts, as a control")
        if isinstance(self._scorer, PrefillScorer):
            ids = [(sample.job, _token_ids(sample.job.request, sample.speculative)) for sample in lacking]
            probes = self._scorer.undrafted([known for known in ids if self._observed.get(known)])
            self._samples += [_Sample(job, output, None) for job, output in probes]
        else:
            for part in wave_slices([sample.job for sample in lacking], self._wave, self._engines.info):
                wave = lacking[part]
                for sample, output in zip(wave, self._scorer.redraw([s.job for s in wave]), strict=True):
                    sample.plain = output
        self._ask_drafter([(sample.job, sample.plain) for sample in self._samples])
        return self._pool()

    def _pool(self) -> Pool:
        self._progress.doing("Scoring the samples")
        judgements = {}
        for sample in self._samples:
            job = sample.job
            pair = OutputPair(
                request=job.request,
                model=self._engines.model,
                plain=sample.plain,
                speculative=sample.speculative,
            )
            draw = Draw(
                case_id=job.case.id,
                pair=pair,
                further=sample.further,
                on_speculative=self._observe(job, sample.speculative),
                on_plain=self._observe(job, sample.plain),
            )
            judgement, control = judge_by_rules(pair), self._context.control
            if (
                control
                and may_share_breach(pair, judgement)
                and plain_breaks(self._context, judgement.cause, job)
            ):
                judgement = shared_breach(judgement)
            if sample.further and self._is_explained(job, pair, judgement):
                judgement = no_baseline(judgement.message)
            judgements[draw] = judgement
        return Pool(judgements, Counters.total(self._counters), len(self._context.specs))

    def _ask_drafter(self, outputs: Sequence[tuple[Job, Generation | Failure | None]]) -> None:
        for job, output in outputs:
            token_ids = _token_ids(job.request, output)
            if token_ids and self._drafter_answers and (job, token_ids) not in self._drafter:
                rows = None
                with contextlib.suppress(EngineError):
                    rows = self._speculative().drafter_distributions(job.request, token_ids)
                self._drafter[job, token_ids], self._drafter_answers = rows or (), rows is not None
                self._observed.pop((job, token_ids), None)

    def _observe(self, job: Job, output: Generation | Failure | None) -> Observation | None:
        token_ids = _token_ids(job.request, output)
        if token_ids and (job, token_ids) not in self._observed:
            rows = self._scorer.distributions(job.request, token_ids)
            assert self._engines.info is not None
            noise = measure_noise(self._engines.info.dtype, [])
            drafter = self._drafter.get((job, token_ids), ())
            self._observed[job, token_ids] = observe(
                job.request, token_ids, rows, drafter, self._engines.model, noise
            )
        return self._observed.get((job, token_ids))


def _reseeded(job: Job, number: int) -> Job:
    """The seed is the same in every run, so that a finding comes again."""
    # Without a seed an engine samples by another path, and a built-in case is there to test that.
    if job.case.seed is None and not job.from_user:
        return _with_seed(job, None)
    seed = zlib.crc32(ascii((job.case.id, job.case.seed, number)).encode()) >> 1
    return _with_seed(job, seed)


def _with_seed(job: Job, seed: int | None) -> Job:
    return replace(job, case=replace(job.case, seed=seed, n=1), request=replace(job.request, seed=seed, n=1))


def _other_choices(case: CaseState) -> list[_Sample]:
    """vLLM gives the choices consecutive seeds, which another case may have too."""
    seed = case.job.request.seed
    return [
        _Sample(_with_seed(case.job, None if seed is None else seed + index), None, output)
        for index, output in enumerate(case.output.others, start=1)
    ]


def _token_ids(request: Request, output: Generation | Failure | None) -> tuple[int, ...]:
    return (output.token_ids or ())[: request.max_tokens] if isinstance(output, Generation) else ()


def _length(request: Request, output: Generation | Failure | None) -> int:
    assert isinstance(output, Generation)
    return len(output.token_ids or ()) or output.completion_tokens or request.max_tokens


def _set_aside(judgement: Judgement) -> Judgement:
    if judgement.outcome is not Outcome.INCONCLUSIVE:
        return judgement
    return replace(judgement, outcome=Outcome.SKIPPED, message="A known bug can have skewed this sample.")


def _as_check(pool: Pool) -> Check:
    outcome, message = pool.conclusion
    line = f"Checked {pool.tokens:,} sampled tokens against the plain model's probabilities."
    if pool.sensitivity and outcome is not Outcome.FAIL:
        line += (
            " A skew could have been missed if it raises the likeliest token's share by under "
            f"{100 * pool.sensitivity:.1f} percentage points."
        )
    return Check(
        name="sampling",
        outcome=outcome,
        message=message,
        lines=(line,) if pool.tokens else (),
        figures={
            "tokens": pool.tokens,
            "samples": pool.samples,
            "p_value": pool.p_value,
            "false_alarm_rate": FALSE_ALARM_RATE,
            "sensitivity": pool.sensitivity,
        },
        cases=pool.case_ids,
        symptoms=pool.symptoms,
    )

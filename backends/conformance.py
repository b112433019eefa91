"""Checks that an adapter keeps the protocol, so that a broken adapter is not taken for a broken engine."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .engine import Engine
from .errors import EngineError, UsageError
from .values import Counters, EngineInfo, Event, Failure, Generation, Request, Setup, Spec, TokenScore

__all__ = ["check_conformance"]

PROMPT = "one two three four one two three four one two three four one two"
OTHER_PROMPT = "The capital of France is"
LENGTH = 24
# Loose enough for any dtype, yet scores that are shifted by a position are off by whole nats.
SCORE_SLACK = 0.5
_TOP_K = 3
# As hot as OpenAI's API allows, so that two samples differ.
_HOT: dict[str, Any] = {"temperature": 2.0, "top_k": _TOP_K, "top_p": 0.999}
_NOISE_PROMPTS = (PROMPT, OTHER_PROMPT, "def fibonacci(n):", "Once upon a time, in a village by the sea,")
_NOISE_LENGTH = 64

Side = Literal["plain", "speculative"]


@dataclass(frozen=True, kw_only=True)
class ConformanceStep:
    name: str
    side: Side
    outcome: Literal["pass", "fail", "not run"]
    problems: tuple[str, ...] = ()
    #: For a step that failed: the traceback, and what the engine printed last.
    log: str = ""


@dataclass(kw_only=True)
class ConformanceRun:
    steps: list[ConformanceStep] = field(default_factory=list)
    engines: dict[Side, EngineInfo] = field(default_factory=dict)
    #: Of the plain side, if it was asked for: see `_measure_noise`.
    noise: dict[str, Any] | None = None

    @property
    def problems(self) -> list[str]:
        return [f"{step.name}: {problem}" for step in self.steps for problem in step.problems]


def check_conformance(setup: Setup, spec: Spec) -> list[str]:
    """Run the adapter of `setup` plainly and with `spec`. Returns what it got wrong, one line each."""
    run_conformance(setup, spec, run := ConformanceRun())
    return run.problems


def run_conformance(setup: Setup, spec: Spec, run: ConformanceRun, *, with_noise: bool = False) -> None:
    """Fills `run` as it goes, so that it holds what was done if a start raises EngineError."""
    is_server = setup.spec_url is not None
    with Engine(setup) as engine:
        engine.check_spec(spec)
        setup = engine.pin([spec]) or setup
        _start(engine, None, run)
        run.steps += _run(engine, "plain", _PLAIN_CHECKS, is_server=is_server)
        if with_noise and not engine.closed:
            with suppress(EngineError, UsageError):
                run.noise = _measure_noise(engine)
    with Engine(setup, engine.model) as engine:
        _start(engine, spec, run)
        run.steps += _run(engine, "speculative", [counts_drafts], is_server=is_server)


def _start(engine: Engine, spec: Spec | None, run: ConformanceRun) -> None:
    side: Side = "plain" if spec is None else "speculative"
    try:
        run.engines[side] = engine.start(spec)
    except EngineError as error:
        run.steps.append(_step(engine, "start", side, [str(error)], error.failure.log))
        raise
    run.steps.append(_step(engine, "start", side, []))


def _step(engine: Engine, name: str, side: Side, problems: Sequence[str], trace: str = "") -> ConformanceStep:
    if not problems:
        return ConformanceStep(name=name, side=side, outcome="pass")
    log = f"{engine.log()}\n{trace}".strip()
    return ConformanceStep(name=name, side=side, outcome="fail", problems=tuple(problems), log=log)


def _measure_noise(engine: Engine) -> dict[str, Any]:
    """How far correct decoding strays from itself: in a batch against alone, and against prompt logprobs."""
    requests = [_request(engine, prompt, _NOISE_LENGTH) for prompt in _NOISE_PROMPTS]
    together = _generate(engine, requests)
    alone = [_generate(engine, [request])[0] for request in requests]
    scored = (engine.score(r, output.token_ids or ()) for r, output in zip(requests, together, strict=True))
    regrets = [score.regret for scores in scored for score in scores or ()]
    return {
        "outputs": len(requests),
        "changed_by_batching": sum(
            one.text != other.text for one, other in zip(together, alone, strict=True)
        ),
        "tokens_scored": len(regrets),
        "largest_regret": max(regrets, default=None),
    }


@dataclass
class _Probe:
    """An engine with one request and its output, for the checks to vary."""

    engine: Engine
    request: Request
    output: Generation
    token_ids: tuple[int, ...]

    def vary(self, request: Request) -> Generation:
        return _generate(self.engine, [request])[0]


_Check = Callable[[_Probe], Iterator[str]]


def _generate(engine: Engine, requests: Sequence[Request]) -> list[Generation]:
    outputs = engine.generate(requests)
    for output in outputs:
        if isinstance(output, Failure):
            raise EngineError(output)
    return [output for output in outputs if isinstance(output, Generation)]


def _request(engine: Engine, prompt: str, length: int) -> Request:
    request = Request(prompt_ids=engine.encode(prompt), max_tokens=length, ignore_eos=True)
    return request if request.prompt_ids else replace(request, prompt=prompt)


def _run(engine: Engine, side: Side, checks: Sequence[_Check], *, is_server: bool) -> list[ConformanceStep]:
    request, steps, name = _request(engine, PROMPT, LENGTH), list[ConformanceStep](), "generate"
    try:
        (output,) = _generate(engine, [request])
        if output.token_ids is None and is_server and output.text:
            checks = [text_check for check in checks for text_check in _IN_TEXT.get(check, ())]
        elif not output.token_ids:
            raise UsageError("the output has no token ids")
        steps.append(_step(engine, name, side, []))
        for check in checks:
            name, probe = check.__name__, _Probe(engine, request, output, output.token_ids or ())
            steps.append(_step(engine, name, side, list(check(probe))))
    except (EngineError, UsageError) as error:
        trace = error.failure.log if isinstance(error, EngineError) else ""
        steps.append(_step(engine, name, side, [f"{error}; the later checks did not run"], trace))
    left = checks[len(steps) - 1 :]
    return steps + [ConformanceStep(name=check.__name__, side=side, outcome="not run") for check in left]


def keeps_the_budget(probe: _Probe) -> Iterator[str]:
    if len(probe.token_ids) != LENGTH or probe.output.finish_reason != "length":
        yield f"asked for {LENGTH} tokens, got {len(probe.token_ids)} and {probe.output.finish_reason!r}"
    if probe.vary(replace(probe.request, max_tokens=1)).token_ids != probe.token_ids[:1]:
        yield "max_tokens=1 does not give the first token of the longer output"


def gives_a_piece_for_each_token(probe: _Probe) -> Iterator[str]:
    if probe.output.pieces is None or len(probe.output.pieces) != len(probe.token_ids):
        yield "pieces and token_ids differ in length"
    if probe.output.text is None:
        yield "the output has no text"


def is_greedy_by_default(probe: _Probe) -> Iterator[str]:
    again = probe.vary(probe.request)
    if (again.token_ids, again.text) != (probe.output.token_ids, probe.output.text):
        yield "one request gave two outputs; is a sampling default of the checkpoint still in force?"


def answers_in_order(probe: _Probe) -> Iterator[str]:
    other = replace(probe.request, prompt_ids=probe.engine.encode(OTHER_PROMPT), max_tokens=3)
    outputs = _generate(probe.engine, [other, probe.request, replace(other, max_tokens=2)])
    if (lengths := [len(output.token_ids or ()) for output in outputs]) != [3, LENGTH, 2]:
        yield f"requests for 3, {LENGTH} and 2 tokens gave {lengths}"


def ends_with_the_stop_id(probe: _Probe) -> Iterator[str]:
    stop_id = probe.token_ids[len(probe.token_ids) // 2]
    output = probe.vary(replace(probe.request, stop_token_ids=(stop_id,)))
    if output.token_ids != probe.token_ids[: probe.token_ids.index(stop_id) + 1]:
        yield "the output must end with the stop id"
    if output.finish_reason != "stop":
        yield f"the finish reason is {output.finish_reason!r}, not 'stop'"


def ends_at_a_stop_string(probe: _Probe) -> Iterator[str]:
    pieces = probe.output.pieces or ()
    special = probe.engine.model.vocabulary.special_ids
    for index, (token_id, piece) in enumerate(zip(probe.token_ids, pieces, strict=False)):
        first_seen_here = "".join(pieces).find(piece) == len("".join(pieces[:index]))
        if index and first_seen_here and piece.isascii() and piece.strip() and token_id not in special:
            output = probe.vary(replace(probe.request, stop=(piece,)))
            if output.token_ids != probe.token_ids[: index + 1] or output.finish_reason != "stop":
                yield f"the output must end with the token that completes {piece!r}, for reason 'stop'"
            return


def streams_the_same_text(probe: _Probe) -> Iterator[str]:
    output = probe.vary(replace(probe.request, stream=True))
    if (output.streamed or output).text != probe.output.text:
        yield "the streamed text is not the whole text"


def scores_its_own_output_best(probe: _Probe) -> Iterator[str]:
    for name, method in (("score", probe.engine.score), ("follow", probe.engine.follow)):
        scores = method(probe.request, probe.token_ids)
        if scores is None:
            continue
        if len(scores) != len(probe.token_ids):
            yield f"{name} gave {len(scores)} scores for {len(probe.token_ids)} tokens"
        elif not all(map(_is_well_formed, scores)):
            yield f"{name} must give logprobs, with the best choices first"
        elif max(score.regret for score in scores) > SCORE_SLACK:
            yield f"{name} rejects the engine's own output; is it shifted by a position?"


def scores_another_token_lower(probe: _Probe) -> Iterator[str]:
    for name, method in (("score", probe.engine.score), ("follow", probe.engine.follow)):
        own = method(probe.request, probe.token_ids[:2])
        if not own or not own[-1].top:
            continue
        worst = own[-1].top[-1]
        scores = method(probe.request, (probe.token_ids[0], worst.token_id))
        if not scores or not math.isclose(scores[-1].logprob, worst.logprob, abs_tol=SCORE_SLACK / 10):
            yield f"{name} does not give the logprob of the token that it was asked about"


def lists_the_logprobs_of_its_output(probe: _Probe) -> Iterator[str]:
    (output,) = probe.engine.generate([probe.request], logprobs=True)
    if isinstance(output, Failure):
        if output.kind != "refused":
            raise EngineError(output)
    elif len(output.logprobs or ()) != len(output.token_ids or ()):
        yield "generate_with_logprobs must give a Distribution for each token"
    elif any(row.logprobs[0] - row.logprob > SCORE_SLACK for row in output.logprobs or ()):
        yield "a greedy token is not the best of its own logprobs; are they shifted by a position?"


def lists_raw_distributions(probe: _Probe) -> Iterator[str]:
    scores = probe.engine.score(probe.request, probe.token_ids)
    listed = probe.engine.distributions(replace(probe.request, **_HOT), probe.token_ids)
    if scores is None or listed is None:
        return
    if len(listed) != len(scores):
        yield f"{len(listed)} distributions for {len(scores)} scores"
    elif any(list(row.logprobs) != sorted(row.logprobs, reverse=True) for row in listed):
        yield "the best tokens must come first"
    elif any(
        abs(row.logprob - score.logprob) + abs(row.logprobs[0] - score.top[0].logprob) > SCORE_SLACK / 5
        for row, score in zip(listed, scores, strict=True)
    ):
        yield "the logprobs are not those of `score`; is a temperature or top_k applied to them?"


def samples_as_asked(probe: _Probe) -> Iterator[str]:
    request = replace(probe.request, prompt_ids=probe.engine.encode(OTHER_PROMPT), **_HOT)
    first, second = (probe.vary(replace(request, seed=seed)).token_ids or () for seed in (1, 2))
    if first == second:
        yield "two seeds gave one output at a high temperature"
    listed = probe.engine.distributions(request, first) or ()
    if any(row.logprob < row.logprobs[:_TOP_K][-1] - SCORE_SLACK for row in listed):
        yield f"a sampled token is outside top_k={_TOP_K}"


def schedules_as_asked(probe: _Probe) -> Iterator[str]:
    """A server runs on by itself, so there these may come too late."""
    asked: dict[str, tuple[Event, Request]] = {
        "join_after": ("joined", replace(probe.request, join_after=2)),
        "abort_after": ("aborted", replace(probe.request, max_tokens=3, aborted_of=LENGTH)),
        "preempt_after": ("preempted", replace(probe.request, preempt_after=3)),
    }
    for key, (event, request) in asked.items():
        if key in probe.engine.model.request_keys and probe.engine.info and probe.engine.info.device:
            neighbour, output = _generate(probe.engine, [probe.request, request])
            lengths = [len(each.token_ids or ()) for each in (neighbour, output)]
            if event not in output.events or lengths != [LENGTH, request.max_tokens]:
                yield f"a request with {key} must be {event}, and no budget may change"


def _is_well_formed(score: TokenScore) -> bool:
    logprobs = [choice.logprob for choice in score.top]
    return bool(logprobs) and logprobs == sorted(logprobs, reverse=True) and logprobs[0] <= 1e-4


def counts_nothing_when_plain(probe: _Probe) -> Iterator[str]:
    if any(counters and counters.drafted for counters in (probe.output.counters, probe.engine.counters())):
        yield "the plain engine reports drafts"


def counts_drafts(probe: _Probe) -> Iterator[str]:
    counters: Counters | None = probe.output.counters or probe.engine.counters()
    if counters is None:
        return
    if not 0 <= counters.accepted <= counters.drafted or not counters.drafted:
        yield f"{counters.accepted} of {counters.drafted} drafted tokens accepted; is speculation on?"
    if counters.accepted_per_position and sum(counters.accepted_per_position) != counters.accepted:
        yield "the counts per position do not add up to the accepted tokens"


def keeps_budgets_in_text(probe: _Probe) -> Iterator[str]:
    short, whole = _generate(probe.engine, [replace(probe.request, max_tokens=LENGTH // 3), probe.request])
    start, text = (short.text or "").rstrip("\ufffd"), whole.text or ""
    if not text.startswith(start) or (len(start) >= len(text) and whole.finish_reason == "length"):
        yield "a smaller budget does not give the start of the longer output; are the answers in order?"


def ends_before_a_stop_string(probe: _Probe) -> Iterator[str]:
    text = probe.output.text or ""
    for index, letter in enumerate(text):
        if index > 1 and letter.isascii() and letter.isalpha() and text.find(letter) == index:
            output = probe.vary(replace(probe.request, stop=(letter,)))
            if output.text not in (text[:index], text[: index + 1]) or output.finish_reason != "stop":
                yield f"the text must end at {letter!r}, for reason 'stop'"
            return


_PLAIN_CHECKS: list[_Check] = [
    keeps_the_budget,
    gives_a_piece_for_each_token,
    is_greedy_by_default,
    answers_in_order,
    ends_with_the_stop_id,
    ends_at_a_stop_string,
    streams_the_same_text,
    scores_its_own_output_best,
    scores_another_token_lower,
    lists_the_logprobs_of_its_output,
    lists_raw_distributions,
    samples_as_asked,
    schedules_as_asked,
    counts_nothing_when_plain,
]
# For a server that gives text alone: what stands in for each check that can still be made.
_IN_TEXT: dict[_Check, tuple[_Check, ...]] = {
    keeps_the_budget: (keeps_budgets_in_text,),
    ends_at_a_stop_string: (ends_before_a_stop_string,),
    **{
        c: (c,)
        for c in (is_greedy_by_default, streams_the_same_text, counts_nothing_when_plain, counts_drafts)
    },
}

"""Turns cases into requests, and sorts them into what must run together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from specparity.backends import ModelInfo, Request, UsageError
from specparity.backends.engine import Engine
from specparity.cases import suites
from specparity.cases.case import Case
from specparity.cases.selection import Selected, where
from specparity.options import DEFAULT_MAX_TOKENS


@dataclass(frozen=True, eq=False)
class Job:
    """A case as it is really sent."""

    source: Selected
    case: Case
    request: Request


#: Waves, in order. What happens in one scenario has no bearing on another.
Scenario = tuple[tuple[Job, ...], ...]


def make_job(selected: Selected, engine: Engine, max_tokens: int | None) -> Job:
    case = selected.case
    if selected.suite and not engine.model.has_chat_template:
        case = suites.without_chat(case)
    if case.max_tokens is None:
        case = replace(case, max_tokens=max(max_tokens or DEFAULT_MAX_TOKENS, case.min_tokens))
    try:
        request = _request(case, _prompt_ids(case, engine))
        _check_ids(request, engine.model)
        engine.check_request(request)
    except UsageError as error:
        raise UsageError(f"{where(case)}: {error}") from error
    return Job(selected, case, request)


def make_scenarios(jobs: Sequence[Job], *, independent: bool) -> list[Scenario]:
    ordered = sorted(jobs, key=_wave)
    if independent:
        return [((job,),) for job in ordered]
    return [tuple(tuple(wave) for _, wave in groupby(ordered, key=_wave))]


def jobs_of(scenario: Scenario) -> list[Job]:
    return [job for wave in scenario for job in wave]


def _wave(job: Job) -> int:
    return job.case.wave


def _prompt_ids(case: Case, engine: Engine) -> tuple[int, ...]:
    if case.prompt_ids is not None:
        return tuple(case.prompt_ids)
    if case.messages is None:
        return engine.encode(case.prompt or "", case.options)
    if not engine.model.has_chat_template:
        raise UsageError(
            "It has messages, but the model has no chat template. Give a prompt, or a chat model."
        )
    return engine.encode(case.messages, case.options)


def _request(case: Case, prompt_ids: tuple[int, ...]) -> Request:
    assert case.max_tokens is not None
    return Request(
        prompt_ids=prompt_ids,
        prompt=case.prompt if case.messages is None else tuple(case.messages),
        max_tokens=case.max_tokens,
        min_tokens=case.min_tokens,
        stop=tuple(case.stop),
        stop_token_ids=tuple(case.stop_token_ids),
        ignore_eos=case.ignore_eos,
        temperature=case.temperature,
        top_p=case.top_p,
        top_k=case.top_k,
        seed=case.seed,
        stream=case.stream,
        options=case.options,
    )


def _check_ids(request: Request, model: ModelInfo) -> None:
    length, size = len(request.prompt_ids), model.vocabulary.size
    # Only a server, whose vocabulary is unknown, can be sent a prompt as text.
    if not length and (size is not None or not request.prompt):
        raise UsageError("The prompt comes to no tokens. Give it some text that the tokenizer knows.")
    if model.context_length is not None and length > model.context_length:
        raise UsageError(
            f"The prompt is too long: {length} tokens, and the model's context is {model.context_length}. "
            "Shorten it, or use a model with a longer context."
        )
    largest = max((*request.prompt_ids, *request.stop_token_ids), default=0)
    if size is not None and largest >= size:
        raise UsageError(
            f"Token id {largest} is outside the model's vocabulary of {size}. "
            "Were the ids made with another tokenizer?"
        )

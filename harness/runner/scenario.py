"""Turns cases into requests, and sorts them into what must run together."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from specparity.backends import ModelInfo, Request, UsageError
from specparity.backends.chat import has_media
from specparity.backends.values import OPTIONAL_KEYS
from specparity.cases import suites
from specparity.cases.case import Case
from specparity.cases.samples import with_prompt
from specparity.cases.selection import Selected, where
from specparity.options import DEFAULT_MAX_TOKENS
from specparity.reporting.wording import counted, listed
from specparity.runner.pool import Engine

# A logged request with no limit must get as far as the end of its call or its JSON.
_AGENT_TOKENS = 512


@dataclass(frozen=True, eq=False, slots=True)
class Job:
    """A case as it is really sent."""

    source: Selected
    case: Case
    request: Request

    @property
    def from_user(self) -> bool:
        return self.source.suite is None

    @property
    def is_fitted(self) -> bool:
        """Whether a suite made it up for this setup."""
        return self.source.suite in suites.FITTED


#: Waves, in order. What happens in one scenario has no bearing on another.
Scenario = tuple[tuple[Job, ...], ...]


class UnencodableError(UsageError):
    """The model's tokenizer cannot encode a prompt. The other cases can still run."""


def unencodable_note(cases: Sequence[Selected]) -> str:
    names = [selected.case.id for selected in cases]
    return f"Skipped {counted(len(names), 'case')} that the model's tokenizer cannot encode: {listed(names)}."


def make_job(selected: Selected, engine: Engine, max_tokens: int | None) -> Job:
    case, prompt_ids = encode_case(selected, engine)
    if not prompt_ids and (case.prompt or case.messages) and engine.model.vocabulary.size is not None:
        raise UnencodableError(
            f"{where(case)}: The model's tokenizer gives no tokens for the prompt. "
            "Give it text that the tokenizer knows, or prompt_ids."
        )
    try:
        if selected.suite and selected.suite not in (*suites.FITTED, suites.SEARCHED):
            case, prompt_ids = _fit_to_context(case, prompt_ids, engine.model, max_tokens)
        if case.max_tokens is None:
            budget = max_tokens or _default_budget(selected, len(prompt_ids), engine.model)
            case = replace(case, max_tokens=max(budget, case.min_tokens))
        _check_keys(case, engine.model)
        request = _request(case, prompt_ids)
        _check_ids(request, engine.model)
        engine.check_request(request)
    except UsageError as error:
        raise UsageError(f"{where(case)}: {error}") from error
    return Job(selected, case, request)


def encode_case(selected: Selected, engine: Engine) -> tuple[Case, tuple[int, ...]]:
    """A built-in chat becomes a transcript if the model has no template that takes it."""
    case = selected.case
    try:
        return case, _prompt_ids(case, engine)
    except UsageError as error:
        if not (selected.suite and case.messages):
            raise UsageError(f"{where(case)}: {error}") from error
    return encode_case(replace(selected, case=suites.without_chat(case)), engine)


def make_scenarios(jobs: Sequence[Job], *, independent: bool) -> list[Scenario]:
    if independent:
        return [((job,),) for job in sorted(jobs, key=_wave)]
    # A fitted suite arranges its own waves, which other cases would disturb.
    groups: dict[str | None, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[job.source.suite if job.is_fitted else None].append(job)
    return [in_waves(group) for group in groups.values()]


def in_waves(jobs: Sequence[Job]) -> Scenario:
    return tuple(tuple(wave) for _, wave in groupby(sorted(jobs, key=_wave), key=_wave))


def jobs_of(scenario: Scenario) -> list[Job]:
    return [job for wave in scenario for job in wave]


def up_to(job: Job, scenario: Scenario) -> Scenario:
    """The job with all that ran beside it and before it."""
    return tuple(wave for wave in scenario if wave[0].case.wave <= job.case.wave)


def shuffled(job: Job) -> int:
    """A key for an order that is the same in every run, whatever the order of the cases."""
    request = job.request
    return zlib.crc32(
        ascii((request.prompt_ids or request.prompt, request.max_tokens, request.seed)).encode()
    )


def _default_budget(selected: Selected, prompt: int, model: ModelInfo) -> int:
    if not (selected.logged and selected.case.options.keys() & {"tools", "response_format"}):
        return DEFAULT_MAX_TOKENS
    return max(min(_AGENT_TOKENS, (model.context_length or prompt + _AGENT_TOKENS) - prompt), 1)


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
    if has_media(case.messages) and "media" not in engine.model.chat_features:
        raise UsageError(
            "It has an image or audio, and this backend takes only text. Run it on a server, with --launch "
            "or --spec-url."
        )
    return engine.encode(case.messages, case.options)


def _fit_to_context(
    case: Case, prompt_ids: tuple[int, ...], model: ModelInfo, max_tokens: int | None
) -> tuple[Case, tuple[int, ...]]:
    """A built-in case is ours to cut down for a short context. A user's case or budget is not."""
    budget, context = case.max_tokens or DEFAULT_MAX_TOKENS, model.context_length
    if context is None or len(prompt_ids) + (max_tokens or budget) <= context:
        return case, prompt_ids
    if len(prompt_ids) > context // 2:
        prompt_ids = prompt_ids[-max(context // 2, context - (max_tokens or budget), 1) :]
        case = with_prompt(case, prompt_ids)
    if max_tokens is None:
        case = replace(case, max_tokens=max(min(budget, context - len(prompt_ids)), 1))
    return case, prompt_ids


def _request(case: Case, prompt_ids: tuple[int, ...]) -> Request:
    assert case.max_tokens is not None
    aborted = 0 < case.abort_after < case.max_tokens
    return Request(
        prompt_ids=prompt_ids,
        prompt=case.prompt if case.messages is None else tuple(case.messages),
        max_tokens=case.abort_after if aborted else case.max_tokens,
        min_tokens=case.min_tokens,
        stop=tuple(case.stop),
        stop_token_ids=tuple(case.stop_token_ids),
        ignore_eos=case.ignore_eos,
        temperature=case.temperature,
        top_p=case.top_p,
        top_k=case.top_k,
        min_p=case.min_p,
        seed=case.seed,
        n=case.n,
        logprobs=case.logprobs,
        stream=case.stream,
        join_after=case.join_after,
        aborted_of=case.max_tokens if aborted else None,
        preempt_after=case.preempt_after,
        options=case.options,
    )


def _check_keys(case: Case, model: ModelInfo) -> None:
    """Dropping one would test another request than the one that was written."""
    for key in OPTIONAL_KEYS:
        value = getattr(case, key)
        if key not in model.request_keys and value != getattr(Case, key) and (value or key == "logprobs"):
            raise UsageError(
                f"This backend cannot send {key!r}. Leave it out, or give the engine's own name for it "
                "under 'options'."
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

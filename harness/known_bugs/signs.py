"""What must be true of a failure's tokens for it to be a certain known bug."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from specparity.backends import Generation, ModelInfo, Request
from specparity.backends.values import stop_ids
from specparity.judging.pairs import Judgement
from specparity.judging.rules import find_breach


@dataclass(frozen=True, kw_only=True)
class FailedRequest:
    request: Request
    model: ModelInfo
    #: Empty after a crash.
    output: Generation
    judgement: Judgement
    #: The longest draft that the spec asks for.
    k: int

    @property
    def length(self) -> int:
        return len(self.output.token_ids or ())

    @property
    def step_ends(self) -> list[int]:
        """The output's length after each step. Empty if the engine does not tell."""
        return list(accumulate(accepted + 1 for _, accepted in self.output.steps or ()))

    @property
    def position(self) -> int:
        """Of the first token that is wrong, or else of the last."""
        return self.length if self.judgement.first_wrong is None else self.judgement.first_wrong

    @property
    def reach(self) -> int:
        """The most positions that the step of that token can have taken up."""
        longest = max((drafted for drafted, _ in self.output.steps or ()), default=self.k)
        return len(self.request.prompt_ids) + self.position + longest + 1


class Sign(NamedTuple):
    words: str
    holds: Callable[[FailedRequest], bool]


def _stop_inside_step(failed: FailedRequest) -> bool:
    breach = find_breach(failed.request, failed.output, failed.model)
    # With no breach, the string began in the prompt, and the plain side's length tells where it ends.
    due = breach.position if breach else failed.judgement.first_divergence
    return bool(failed.step_ends) and due not in failed.step_ends


def _ends_at_first_listed_string(failed: FailedRequest) -> bool:
    pieces = failed.output.pieces or ()
    breach = find_breach(failed.request, failed.output, failed.model)
    found = next((stop for stop in failed.request.stop if stop in "".join(pieces)), None)
    is_in_step = breach is not None and failed.length - breach.position <= failed.k
    return is_in_step and found is not None and found not in "".join(pieces[:-1])


def _budget_inside_last_step(failed: FailedRequest) -> bool:
    ends = [0, *failed.step_ends]
    return len(ends) > 1 and ends[-2] < failed.request.max_tokens < failed.length == ends[-1]


def _prompt_ends_in_stop(failed: FailedRequest) -> bool:
    request = failed.request
    by_id = request.prompt_ids[-1] in stop_ids(request, failed.model.vocabulary)
    return not failed.length and (by_id or bool(request.stop))


def _draft_can_pass_context(failed: FailedRequest) -> bool:
    request, context = failed.request, failed.model.context_length
    return context is not None and len(request.prompt_ids) + request.max_tokens + failed.k > context


def _reaches_context(failed: FailedRequest) -> bool:
    return failed.model.context_length is not None and failed.reach >= failed.model.context_length


def _past(boundary: str, failed: FailedRequest) -> bool:
    return failed.reach > failed.model.boundaries.get(boundary, failed.reach)


def _crosses_original_length(failed: FailedRequest) -> bool:
    return len(failed.request.prompt_ids) <= failed.model.boundaries.get("original length", 0) < failed.reach


def _after_first_step(failed: FailedRequest) -> bool:
    return bool(failed.step_ends) and failed.position >= failed.step_ends[0]


def _stop_forbidden_at_bonus(failed: FailedRequest) -> bool:
    request, position = failed.request, failed.position
    due = [choice.token_id for choice in failed.judgement.top_choices[:1]]
    if not (due and due[0] in stop_ids(request, failed.model.vocabulary)):
        return False
    if not (steps := failed.output.steps):
        return request.min_tokens <= position < request.min_tokens + failed.k
    return any(
        end == position + 1 and accepted == drafted and position - drafted < request.min_tokens <= position
        for end, (drafted, accepted) in zip(failed.step_ends, steps, strict=True)
    )


def _penalty_misses_prompt(failed: FailedRequest) -> bool:
    request, position = failed.request, failed.position
    # mlx-lm's penalties look back 20 tokens, unless the request says otherwise.
    window = max([20, *(size for key, size in request.options.items() if key.endswith("_context_size"))])
    forgotten = request.prompt_ids[:-1][-window:] if position < window else ()
    rivals = [choice.token_id for choice in failed.judgement.top_choices[:1]]
    rivals += (failed.output.token_ids or ())[position : position + 1]
    return any(key.endswith("_penalty") for key in request.options) and not set(rivals).isdisjoint(forgotten)


SIGNS = {
    "penalty misses the prompt": Sign(
        "the request has a penalty, and the wrong or the right token is among the prompt's last",
        _penalty_misses_prompt,
    ),
    "stop inside a step": Sign("the string ends before the last token of a step", _stop_inside_step),
    "ends at the first listed string": Sign(
        "it ends within one draft, at the first of the request's stop strings that it holds",
        _ends_at_first_listed_string,
    ),
    "budget inside the last step": Sign("the surplus is all in the last step", _budget_inside_last_step),
    "prompt ends in a stop": Sign(
        "the output is empty, and the prompt ends in a stop id or the request has a stop string",
        _prompt_ends_in_stop,
    ),
    "draft can pass the context": Sign(
        "the prompt, max_tokens and one draft exceed the context", _draft_can_pass_context
    ),
    "reaches the context": Sign("the output ends within one draft of the context", _reaches_context),
    "past the trained length": Sign(
        "the wrong token is past the trained length, or within one draft of it",
        partial(_past, "trained length"),
    ),
    "past the window": Sign(
        "the wrong token is past the sliding window, or within one draft of it", partial(_past, "window")
    ),
    "crosses the original length": Sign(
        "the prompt is within the original length, and the wrong token past it or within one draft of it",
        _crosses_original_length,
    ),
    "after the first step": Sign("the wrong token comes after the first step", _after_first_step),
    "stop forbidden at the bonus": Sign(
        "a stop id was due as the bonus token of the step that satisfied min_tokens", _stop_forbidden_at_bonus
    ),
}

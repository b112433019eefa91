"""Where an output must stop. These need no scores, so they hold after a near-tie and under sampling."""

import re
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import accumulate

from specparity.backends import Generation, ModelInfo, Request, Vocabulary
from specparity.backends.values import stop_ids
from specparity.judging.pairs import Judgement
from specparity.judging.responses import BROKEN_ENDINGS
from specparity.judging.verdicts import Outcome, Symptom, Verdict

#: What a broken rule always looks like.
SYMPTOM_OF = {
    Verdict.OVERRUN: Symptom.OVERRUN,
    Verdict.TRUNCATED: Symptom.TRUNCATION,
    Verdict.WRONG_TOKEN: Symptom.UNK_TOKEN,
}
SPELT_AS_SPECIAL = re.compile(r"<.+>|\[/?[A-Z_]+\]")


@dataclass(frozen=True)
class Breach:
    verdict: Verdict
    rule: str
    #: The first index at which the output is not what the rule demands.
    position: int
    message: str

    def judgement(self) -> Judgement:
        return Judgement(
            verdict=self.verdict,
            outcome=Outcome.FAIL,
            message=self.message,
            cause=self.rule,
            symptoms=(SYMPTOM_OF[self.verdict],),
            first_wrong=self.position if self.verdict is Verdict.WRONG_TOKEN else None,
        )


def find_breach(request: Request, output: Generation, model: ModelInfo) -> Breach | None:
    if output.token_ids is None:
        return None
    breaches = (
        _no_such_token(output, model),
        _overrun(request, output, model),
        _truncation(request, output, model),
    )
    return min(filter(None, breaches), key=lambda breach: breach.position, default=None)


def find_text_breach(request: Request, output: Generation) -> Breach | None:
    """What shows in a reply that has no token ids."""
    count, text = output.completion_tokens, output.text or ""
    if count is not None and count > request.max_tokens:
        message = f"It runs past max_tokens={request.max_tokens}: its usage is {count} tokens."
        return Breach(Verdict.OVERRUN, "max_tokens", request.max_tokens, message)
    for stop in () if request.min_tokens else request.stop:
        if stop in text[:-1]:
            message = f"It runs past the stop string {stop!r}."
            return Breach(Verdict.OVERRUN, "stop_string", text.index(stop) + len(stop), message)
    return None


def vocabulary_for_symptoms(request: Request, model: ModelInfo) -> Vocabulary | None:
    """With the ids that end this request as its EOS. None if nothing is known, so that spelling decides."""
    if model.vocabulary == Vocabulary():
        return None
    return replace(model.vocabulary, eos_ids=stop_ids(request, model.vocabulary))


def _no_such_token(output: Generation, model: ModelInfo) -> Breach | None:
    """Such an id cannot be scored, so it would hide itself and all that follows."""
    size = model.vocabulary.size
    for position, token_id in enumerate(output.token_ids or ()):
        if token_id < 0 or (size is not None and token_id >= size):
            message = f"Token {position} has the id {token_id}, which is outside the vocabulary."
            return Breach(Verdict.WRONG_TOKEN, "vocabulary", position, message)
    return None


def _overrun(request: Request, output: Generation, model: ModelInfo) -> Breach | None:
    token_ids = output.token_ids or ()
    stops = stop_ids(request, model.vocabulary)
    ends = [(request.max_tokens, "max_tokens", f"max_tokens={request.max_tokens}")]
    ends += [
        (index + 1, "stop_id", f"the stop id {token_id}")
        for index, token_id in enumerate(token_ids)
        if token_id in stops and index >= request.min_tokens
    ]
    ends += [
        (length, "stop_string", f"the stop string {stop!r}")
        for stop in request.stop
        if (length := _length_at_match(stop, request, output, model)) is not None
    ]
    length, rule, name = min(ends)
    if len(token_ids) <= length:
        return None
    message = f"It runs past {name}: {len(token_ids)} tokens where it must end after {length}."
    return Breach(Verdict.OVERRUN, rule, length, message)


def _length_at_match(stop: str, request: Request, output: Generation, model: ModelInfo) -> int | None:
    """The length at which every engine must have seen `stop`.

    Engines differ on matches within min_tokens and on matches in special tokens, so neither counts.
    """
    special = set(model.vocabulary.special_ids)
    pairs = zip(output.token_ids or (), output.pieces or (), strict=False)
    pieces = [
        "\0" if token_id in special or (not special and SPELT_AS_SPECIAL.fullmatch(piece)) else piece
        for token_id, piece in pairs
    ]
    ends = list(accumulate(map(len, pieces)))
    exempt = sum(map(len, pieces[: request.min_tokens]))
    found = "".join(pieces).find(stop, max(exempt - len(stop) + 1, 0))
    return None if found < 0 else bisect_left(ends, found + len(stop)) + 1


def _truncation(request: Request, output: Generation, model: ModelInfo) -> Breach | None:
    token_ids = output.token_ids or ()
    length = len(token_ids)
    fills_context = (
        model.context_length is not None and len(request.prompt_ids) + length >= model.context_length
    )
    if length >= request.max_tokens or fills_context or may_end_in_stop_string(request, output):
        return None
    if not (token_ids and token_ids[-1] in stop_ids(request, model.vocabulary)) and not _said_to_stop(
        request, output, model
    ):
        message = f"It ends after {length} of {request.max_tokens} tokens, at no EOS and no stop."
        return Breach(Verdict.TRUNCATED, "no_stop", length, message)
    if 0 < length <= request.min_tokens:
        message = f"It stops at token {length - 1}, within min_tokens={request.min_tokens}."
        return Breach(Verdict.TRUNCATED, "min_tokens", length - 1, message)
    return None


def _said_to_stop(request: Request, output: Generation, model: ModelInfo) -> bool:
    """A server does not tell its EOS ids. Its word is taken, unless the last token is ordinary text."""
    if (
        model.vocabulary.eos_ids
        or request.ignore_eos
        or output.finish_reason in (None, "length", *BROKEN_ENDINGS)
    ):
        return False
    last = output.pieces[-1] if output.pieces else ""
    shown = bool(last.strip()) and (output.text or "").endswith(last) and not SPELT_AS_SPECIAL.fullmatch(last)
    # A grammar can end an output without an EOS.
    return bool(request.options) or not shown


def may_end_in_stop_string(request: Request, output: Generation) -> bool:
    if output.pieces is None:
        return bool(request.stop)
    text = "".join(output.pieces)
    before_last = len(text) - len(output.pieces[-1]) if output.pieces else 0
    return any(
        stop in text[max(before_last - len(stop) + 1, 0) :]
        # Some engines match a stop string that begins in the prompt.
        or any(text.startswith(stop[-size:]) for size in range(before_last + 1, len(stop)))
        for stop in request.stop
    )

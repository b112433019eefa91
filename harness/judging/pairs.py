"""What the judge is given, and what it gives back."""

from dataclasses import dataclass, replace

from specparity.backends import Choice, Failure, Generation, ModelInfo, Request, TokenScore
from specparity.judging.verdicts import Outcome, Symptom, Verdict

Scores = tuple[TokenScore, ...]


@dataclass(frozen=True, kw_only=True)
class OutputPair:
    """One request as both sides answered it."""

    request: Request
    model: ModelInfo
    #: None if there is only a speculative server.
    plain: Generation | Failure | None
    #: None if it was not run, for want of a plain output.
    speculative: Generation | Failure | None
    #: Whether it is a user's own request, which would fail in production if speculation refused it.
    must_be_served: bool = False


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The plain engine's scores, as far as they were needed and could be had."""

    #: Teacher-forced, of the plain output: these say whether teacher forcing is valid for the case.
    prefill_on_plain: Scores | None = None
    prefill_on_speculative: Scores | None = None
    #: The decoding loop's own scores of the speculative output, after the logits processors.
    own: Scores | None = None
    #: With no plain side: what the server gives, without drafting, in place of the first doubtful token.
    undrafted_token: int | None = None
    #: Why scores are missing, if that is known.
    gap: str = ""


@dataclass(frozen=True, kw_only=True)
class Judgement:
    verdict: Verdict
    outcome: Outcome
    message: str = ""
    #: Tells causes apart within one verdict: a rule's name, or an error without its numbers.
    cause: str = ""
    #: Of a reply that parsers have split: the part that is wrong.
    part: str = ""
    symptoms: tuple[Symptom, ...] = ()
    first_divergence: int | None = None
    #: The first token beyond the noise. After a harmless tie it is later than the first divergence.
    first_wrong: int | None = None
    #: At `first_wrong` if there is one, else the largest of the output.
    regret: float | None = None
    #: The plain engine's best choices at `first_wrong` if there is one, else at the first divergence.
    top_choices: tuple[Choice, ...] = ()
    #: Of each speculative token, as far as they were scored. None where it is infinite or not known exactly.
    regrets: tuple[float | None, ...] = ()
    #: What rounding explains, at the token that `regret` is of.
    tolerance: float | None = None
    #: Whether the verdict rests on other cases' results too.
    pooled: bool = False


def as_greedy(request: Request) -> Request:
    """Its logits are those that the request samples from, before temperature, top-k and top-p."""
    return replace(request, temperature=0.0, top_k=None, top_p=None, min_p=None, seed=None, n=1)


def no_baseline(message: str) -> Judgement:
    return Judgement(verdict=Verdict.NO_BASELINE, outcome=Outcome.INCONCLUSIVE, message=message)

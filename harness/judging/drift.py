"""Compares the logprobs that an output was chosen from with prompt logprobs. A fault may change no token."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import fmean

from specparity.backends import Distribution, Generation, TokenScore
from specparity.judging.chance import binomial_tail, false_alarm_rate, outlier_p_value
from specparity.judging.noise import Noise
from specparity.judging.oracle import usable
from specparity.judging.pairs import Judgement, Scores
from specparity.judging.verdicts import Outcome, Symptom, Verdict

# Times the plain side's largest drift: for one case, and for each of several. Rounding every logit once more
# leaves the largest as it is on SmolLM2-135M in bfloat16 (0.5 nats), and raises the mean by 40%.
_MARGIN_FOR_ONE, _MARGIN_FOR_SEVERAL, _SEVERAL = 3.0, 2.0, 3
_MARGIN_OF_THE_MEAN = 2.0
# Two logits in each of two passes, each rounded a step and a half the wrong way.
_STEPS_OF_RESOLUTION = 6
# Plain drift of this many caps is not rounding: prompt logprobs are not valid there.
_CAPS_OF_AN_INVALID_PREFILL = 4
# An engine's own logprobs are exact but for their last digits.
_OWN_ROUNDING = 1e-3
# Verifying several tokens in a step takes other kernels, which may round this much worse.
_WORSE_ROUNDING = 1.5


class Proof(Enum):
    """In how many cases the logprobs must leap. Rounding makes rare leaps, which the plain side may lack."""

    #: Rounding is too fine for that, or a wrong token has already shown the fault.
    ONE_CASE = auto()
    #: A model that has lost its thread can magnify rounding tenfold at one token.
    SEVERAL_CASES = auto()
    #: Rounding can send a token to another expert.
    MANY_CASES = auto()


@dataclass(frozen=True)
class Drift:
    """One output of the second pass."""

    token_ids: tuple[int, ...]
    own: tuple[Distribution, ...]
    prefill: Scores
    #: At each token: the most that a gap between two of the prefill's best choices has moved.
    nats: tuple[float, ...]

    def passed_over_its_best(self, position: int) -> bool:
        return self.own[position].logprobs[0] - self.own[position].logprob > _OWN_ROUNDING

    def beyond(self, position: int, limit: float) -> bool:
        return self.nats[position] > max(limit, _STEPS_OF_RESOLUTION * self.prefill[position].resolution)

    def first_beyond(self, limit: float) -> int | None:
        return next((position for position in range(len(self.nats)) if self.beyond(position, limit)), None)

    def first_passed_over(self) -> int | None:
        return next(filter(self.passed_over_its_best, range(len(self.nats))), None)


def measure_drift(output: Generation, prefill: Scores | None) -> Drift | None:
    scores, own = usable(prefill), output.logprobs or ()
    nats = tuple(map(_moved, own, scores))
    return Drift(output.token_ids or (), own, scores, nats) if nats else None


def _moved(own: Distribution, prefill: TokenScore) -> float:
    """Gaps, since a common shift changes no choice. A token that is not listed is at best the last one."""
    listed = dict(zip(own.token_ids, own.logprobs, strict=True))
    choices = [choice for choice in prefill.top if math.isfinite(choice.logprob)]
    shifts = [listed.get(choice.token_id, own.logprobs[-1]) - choice.logprob for choice in choices]
    known = [shift for shift, choice in zip(shifts, choices, strict=True) if choice.token_id in listed]
    if any(map(math.isnan, own.logprobs)):
        return math.inf
    if not known:
        # Its best is then a token that the prefill does not list.
        return own.logprobs[0] - choices[-1].logprob - min(shifts) if choices else 0.0
    return max(known) - min(shifts) if math.isfinite(max(known)) else math.inf


def _leaps(drifts: Iterable[Drift], limit: float) -> list[float]:
    """The largest of each case that goes beyond the limit. Cases share prompts, so a leap counts once."""
    by_choices = {}
    for drift in drifts:
        if (position := drift.first_beyond(limit)) is not None:
            by_choices[tuple(choice.token_id for choice in drift.prefill[position].top)] = max(drift.nats)
    return list(by_choices.values())


class Drifts:
    """A spec's second pass. The plain side's, against the same prefill, is the measure of rounding."""

    def __init__(
        self, pairs: Mapping[str, tuple[Drift, Drift]], noise: Noise, proof: Proof, specs: int
    ) -> None:
        """`pairs` has the plain and the speculative side of each case, by its id. `specs` are the run's."""
        self._specs = specs
        self._pairs = {
            case_id: (plain, speculative)
            for case_id, (plain, speculative) in pairs.items()
            if noise.trusts_prefill(plain.prefill)
            and plain.first_beyond(_CAPS_OF_AN_INVALID_PREFILL * noise.cap) is None
        }
        self._floor = noise.floor
        self._plain_regret = max(noise.measured or 0.0, noise.floor)
        self.tokens = sum(len(speculative.nats) for _, speculative in self._pairs.values())
        self.measured = max((max(plain.nats) for plain, _ in self._pairs.values()), default=0.0)
        self._keeps_to_its_best = all(plain.first_passed_over() is None for plain, _ in self._pairs.values())
        limit = max(_MARGIN_FOR_SEVERAL * self.measured, noise.cap)
        sizes = _leaps((own for _, own in self._pairs.values()), limit)
        leaps, plain_leaps = len(sizes), len(pairs) - len(self._pairs)
        scale, rate = _WORSE_ROUNDING * max(self.measured, noise.floor), false_alarm_rate("drift", specs)
        #: For one token. None if one token can prove nothing.
        self.limit: float | None = limit
        if proof is Proof.MANY_CASES or plain_leaps:
            self.limit = limit if binomial_tail(leaps, leaps + plain_leaps, 0.5) <= rate else None
        elif proof is Proof.ONE_CASE:
            self.limit = limit if leaps >= _SEVERAL else max(_MARGIN_FOR_ONE * self.measured, noise.cap)
        elif leaps and (leaps < _SEVERAL or outlier_p_value(size / scale for size in sizes) > rate):
            self.limit = None
        #: Why they can be neither passed nor failed.
        self.doubt = ""
        if self.limit is None and 2 * leaps > len(self._pairs):
            self.doubt = (
                f"In {leaps} of {len(self._pairs)} cases a token's logprobs are far from the plain model's. "
                "That is too few to rule out rounding. Run more cases to tell."
            )

    @property
    def case_ids(self) -> tuple[str, ...]:
        """The case that drifts most comes first."""
        return tuple(sorted(self._pairs, key=lambda case_id: -fmean(self._pairs[case_id][1].nats)))

    def pooled_fault(self) -> str | None:
        """Drift that is small at each token, but greater than the plain side's in case after case."""
        means = [(fmean(plain.nats), fmean(own.nats)) for plain, own in self._pairs.values()]
        more = sum(own > max(_MARGIN_OF_THE_MEAN * plain, self._floor) for plain, own in means)
        if binomial_tail(more, len(means), 0.5) > false_alarm_rate("mean_drift", self._specs):
            return None
        plain, own = (fmean(side) for side in zip(*means, strict=True))
        return (
            f"In {more} of {len(means)} cases the speculative side's logprobs are over twice as far from "
            f"prompt logprobs as the plain side's are: {own:.3g} against {plain:.3g} nats on average."
        )

    def revise(self, case_id: str, token_ids: tuple[int, ...], judgement: Judgement) -> Judgement:
        """The judgement of the first pass, which gave `token_ids`, in the light of the second."""
        if case_id not in self._pairs:
            return judgement
        drift = self._pairs[case_id][1]
        if judgement.verdict is not Verdict.WRONG_TOKEN:
            judgement = self._fault(drift, judgement) or judgement
        if judgement.verdict not in (Verdict.WRONG_TOKEN, Verdict.LOGPROB_DRIFT):
            return judgement
        position = self._first_swayed(drift, token_ids, judgement)
        if position is None:
            return judgement
        score = drift.prefill[position]
        return replace(
            judgement,
            message=f"{judgement.message} The fault seems to have first changed token {position}.",
            first_wrong=position,
            regret=score.regret,
            top_choices=score.top,
        )

    def _fault(self, drift: Drift, judgement: Judgement) -> Judgement | None:
        if self.limit is not None and (position := drift.first_beyond(self.limit)) is not None:
            cause = ""
            message = (
                f"At token {position} the speculative side's logprobs are {drift.nats[position]:.3g} nats "
                f"from the plain model's; rounding explains {self.limit:.3g}."
            )
        elif self._keeps_to_its_best and (position := drift.first_passed_over()) is not None:
            own, cause = drift.own[position], "not its own best"
            message = (
                f"Token {position} is {own.logprobs[0] - own.logprob:.3g} nats below the best by the "
                "speculative side's own logprobs, which no rounding explains."
            )
        else:
            return None
        return replace(
            judgement,
            verdict=Verdict.LOGPROB_DRIFT,
            outcome=Outcome.FAIL,
            message=message,
            cause=cause,
            symptoms=(Symptom.OTHER,),
            pooled=True,
        )

    def _first_swayed(self, drift: Drift, token_ids: tuple[int, ...], judgement: Judgement) -> int | None:
        """A token that looked like a harmless tie, once the scores were further off than the plain side's."""
        if judgement.first_divergence is None:
            return None
        end = len(token_ids) if judgement.first_wrong is None else judgement.first_wrong
        touched = False
        for position in range(min(end, len(drift.nats))):
            if drift.token_ids[position] != token_ids[position]:
                break
            regret = drift.prefill[position].regret
            touched |= drift.nats[position] > max(self.measured, self._floor)
            passed_over = self._keeps_to_its_best and drift.passed_over_its_best(position)
            diverged = position - judgement.first_divergence
            doubtful = diverged == 0 or (diverged > 0 and regret > 0)
            if doubtful and (touched or passed_over or regret > self._plain_regret):
                return position
        return None

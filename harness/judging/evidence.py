"""All that is known of one case: what else its verdict needs, and what the verdict is."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum, auto

from specparity.backends import Generation
from specparity.judging.drift import Drifts
from specparity.judging.judge import PLAIN_FAILS, judge_by_rules, needs_scores
from specparity.judging.oracle import LOST_AT_A_TIE
from specparity.judging.outliers import OutlierCheck, may_be_outlier
from specparity.judging.pairs import Judgement, OutputPair, no_baseline
from specparity.judging.verdicts import Outcome, Verdict

STOP_RULES = ("max_tokens", "min_tokens", "stop_id", "stop_string")
# A plain engine that varies excuses a token that is up to this many times as far off as its own worst.
_MARGIN = 2.0


class Need(Enum):
    SCORES = auto()
    OTHER_SAMPLES = auto()
    OUTLIER_CHECK = auto()
    FRESH_PLAIN = auto()
    PLAIN_REPEATS = auto()
    STOP_RULE_PROBE = auto()


@dataclass(frozen=True, kw_only=True)
class PlainRepeats:
    """What the plain side gave when it ran again, as before and in other batches."""

    outputs: Collection[tuple[int, ...]]
    #: The largest regret beyond the noise that it has shown in one run of a case and not in another.
    worst_regret: float


@dataclass(eq=False, slots=True, kw_only=True)
class CaseEvidence:
    """The phases fill it in. None stands for what has not been gathered."""

    case_id: str
    pair: OutputPair
    #: Whether its plain output is put off, for prompt logprobs to be tried first.
    screened: bool = False
    #: Whether it is judged together with the spec's other samples.
    is_sample: bool = False
    #: By the two outputs and their scores. The scores themselves take too much memory to keep.
    by_outputs: Judgement | None = None
    outlier: OutlierCheck | None = None
    #: Whether chance alone left it without scores, and enough other cases have them.
    left_out: bool = False
    repeats: PlainRepeats | None = None
    plain_breaks_rule: bool | None = None
    drifts: Drifts | None = None
    #: Together with the spec's other samples, or with its other outputs that have no scores.
    among_others: Judgement | None = None
    in_float32: Judgement | None = None

    @property
    def output(self) -> Generation:
        return self.pair.speculative if isinstance(self.pair.speculative, Generation) else Generation()

    def has(self, verdict: Verdict) -> bool:
        return bool(self.by_outputs or self.among_others) and decide(self).verdict is verdict


def still_needs(
    evidence: CaseEvidence, *, cached: bool, outliers: bool, repeats: bool, probes: bool
) -> Need | None:
    """The flags say whether plain results may be stale, and which of the controls are made."""
    if evidence.is_sample:
        return None if evidence.among_others else Need.OTHER_SAMPLES
    if (judgement := evidence.by_outputs) is None:
        return Need.SCORES
    if judgement.outcome is Outcome.PASS or judgement.cause == LOST_AT_A_TIE:
        return None
    if outliers and evidence.outlier is None and may_be_outlier(judgement):
        return Need.OUTLIER_CHECK
    if cached and (judgement.outcome is Outcome.FAIL or judgement.first_divergence is not None):
        return Need.FRESH_PLAIN
    is_wrong = judgement.verdict is Verdict.WRONG_TOKEN and needs_scores(evidence.pair)
    if repeats and is_wrong and evidence.repeats is None:
        return Need.PLAIN_REPEATS
    if probes and evidence.plain_breaks_rule is None and may_share_breach(evidence.pair, judgement):
        return Need.STOP_RULE_PROBE
    return None


def decide(evidence: CaseEvidence, *, cached: bool = False) -> Judgement:
    """The verdict, by as much evidence as there is."""
    if again := evidence.in_float32:
        return replace(again, message=f"In float32, where the near-ties were run again: {again.message}")
    judgement = evidence.among_others or evidence.by_outputs
    if judgement is None and evidence.screened:
        return no_baseline("The run ended before the output was screened.")
    judgement = judgement or judge_by_rules(evidence.pair, "the run ended first")
    if cached and judgement.outcome is Outcome.FAIL:
        return no_baseline(f"The run ended before its cached plain output was checked. {judgement.message}")
    judgement = _allow_for_chance(judgement, evidence)
    if evidence.plain_breaks_rule:
        return shared_breach(judgement)
    if evidence.repeats and (excuse := _plain_varies(evidence.output, judgement, evidence.repeats)):
        return excuse
    if evidence.drifts:
        revised = evidence.drifts.revise(evidence.case_id, evidence.output.token_ids or (), judgement)
        if revised is not judgement:
            return revised
    if is_wrong_after_tie(judgement) and judgement.tolerance is not None:
        tie = f"The outputs first differ at token {judgement.first_divergence}, where rounding explains it."
        return replace(judgement, message=f"{judgement.message} {tie}")
    return judgement


def is_wrong_after_tie(judgement: Judgement) -> bool:
    return judgement.verdict is Verdict.WRONG_TOKEN and judgement.first_wrong != judgement.first_divergence


def may_fail_by_chance(pair: OutputPair) -> bool:
    """A grammar or a parser can fail on what happens to be drawn, with drafts or without."""
    is_read = pair.model.chat_features and (pair.request.options or isinstance(pair.request.prompt, tuple))
    return bool(pair.request.temperature and is_read)


def may_share_breach(pair: OutputPair, judgement: Judgement) -> bool:
    """Once the outputs have diverged, the plain one may simply not have come to the stop, or to the error."""
    if judgement.verdict is Verdict.CRASH:
        return may_fail_by_chance(pair)
    plain, speculative = pair.plain, pair.speculative
    if not (isinstance(plain, Generation) and isinstance(speculative, Generation)):
        return False
    sides = (output.token_ids or output.text or "" for output in (plain, speculative))
    return judgement.cause in STOP_RULES and any(left != right for left, right in zip(*sides, strict=False))


def shared_breach(judgement: Judgement) -> Judgement:
    if judgement.verdict is Verdict.CRASH:
        message = f"Some samples of this request fail on the plain side too: {judgement.cause}"
        return replace(no_baseline(message), cause=PLAIN_FAILS)
    return no_baseline(f"{judgement.message} The plain side does the same when it comes to such a stop.")


def _allow_for_chance(judgement: Judgement, evidence: CaseEvidence) -> Judgement:
    if evidence.left_out and judgement.cause == LOST_AT_A_TIE:
        return replace(judgement, outcome=Outcome.SKIPPED)
    check = evidence.outlier or OutlierCheck()
    if check.excused and judgement.verdict is Verdict.NEAR_TIE:
        message = (
            f"One token is {check.excused:.3g} nats below the best. That is more than usual, but a run of "
            "this length can have such an outlier from rounding alone, and nothing else points to a fault."
        )
        return replace(judgement, message=message)
    return replace(judgement, pooled=True) if check.pooled else judgement


def _plain_varies(output: Generation, judgement: Judgement, repeats: PlainRepeats) -> Judgement | None:
    if judgement.first_wrong is None:
        return None
    end, varies = (
        judgement.first_wrong + 1,
        "The plain engine disagrees with itself: repeated or in another batch",
    )
    if (output.token_ids or ())[:end] in {token_ids[:end] for token_ids in repeats.outputs}:
        return no_baseline(f"{varies}, it gives token {judgement.first_wrong} as the speculative side does.")
    if repeats.worst_regret and (judgement.regret or math.inf) <= _MARGIN * repeats.worst_regret:
        return no_baseline(
            f"{varies}, it gives tokens up to {repeats.worst_regret:.3g} nats below the best. "
            "The speculative side's token is no worse than twice that."
        )
    return None

"""The verdict on all of a spec's samples together, and so on each of its sampled cases."""

import math
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from specparity.backends import Counters, Generation
from specparity.judging.chance import false_alarm_rate
from specparity.judging.pairs import Judgement
from specparity.judging.sampling import betting
from specparity.judging.sampling.draws import (
    Draw,
    by_setting,
    counted,
    on_plain,
    on_speculative,
    undescribed_settings,
)
from specparity.judging.sampling.faults import leaning_symptom, own_faults, ruled_out_p_value
from specparity.judging.verdicts import Outcome, Symptom, Verdict

#: For a whole run. Its specs share it equally, and in each the bets, the symptoms and the impossible tokens.
FALSE_ALARM_RATE = false_alarm_rate("sampling")
_TESTS = 3
# Below this the evidence is worth more samples. A healthy engine pays for them once in twenty runs at most.
_SUSPICIOUS = 0.05
# A skew that has just set off the alarm stands about 3.5 standard errors from a control of the same size.
_CONTROL_LEVEL = 0.01
# Where sampling is this close to greedy, it is enough that this many tokens were among the best.
_NEARLY_GREEDY, _GREEDY_TOKENS = 0.02, 200
_UNDESCRIBED = (
    "the plain side's own samples do not follow the engine's scores, so something else shapes its sampling, "
    "such as a default of the server's or an option"
)
_UNSCORED = (
    "the engine gives no valid scores for these samples, and neither side's text is more often garbled"
)


class Pool:
    """`judgements` are those of the draws by the rules alone. `counters` are of the sampled requests."""

    def __init__(
        self, judgements: Mapping[Draw, Judgement], counters: Counters | None, specs_in_run: int
    ) -> None:
        self._draws = list(judgements)
        self._by_rules, self._counters, self._specs_in_run = judgements, counters, specs_in_run
        self._rate = FALSE_ALARM_RATE / specs_in_run / _TESTS
        self._undescribed = undescribed_settings(self._draws, self._rate)
        valid = [draw for draw in self._draws if draw.setting not in self._undescribed]
        only_with_drafts = ruled_out_p_value(self._draws) <= _CONTROL_LEVEL
        self._judgements = own_faults(judgements, valid, self._rate, only_with_drafts=only_with_drafts)
        #: Draws with a token that their settings rule out, as the plain side might give too.
        self._suspects = [
            draw
            for draw in valid
            if draw.on_speculative and draw.on_speculative.ruled_out
            if self._judgements[draw].outcome is not Outcome.FAIL
        ]
        self._groups = {
            setting: group for setting, group in by_setting(counted(valid)).items() if on_speculative(group)
        }
        self._tested = [item for group in self._groups.values() for item in on_speculative(group)]
        self.tokens = sum(observation.length - 1 for observation in self._tested)
        self.samples = len(self._tested)
        groups = [on_speculative(group) for group in self._groups.values()]
        self._skew = betting.find_skew(groups) if groups else None
        #: On the scale of FALSE_ALARM_RATE, so that it allows for the run's other tests.
        self.p_value = self._skew and min(self._skew.p_value * FALSE_ALARM_RATE / self._rate, 1.0)
        self._failed = [draw for draw, found in self._judgements.items() if found.outcome is Outcome.FAIL]

    @property
    def by_draw(self) -> Mapping[Draw, Judgement]:
        return self._judgements

    def without(self, draws: Container[Draw]) -> "Pool":
        kept = {draw: judgement for draw, judgement in self._by_rules.items() if draw not in draws}
        return Pool(kept, self._counters, self._specs_in_run)

    @cached_property
    def sensitivity(self) -> float | None:
        return betting.sensitivity(self._tested, self._rate)

    @property
    def needs_control(self) -> bool:
        """Whether the plain side must give the further samples too: before any alarm, and for symptoms."""
        unscored = any(draw.pair.speculative and not draw.on_speculative for draw in self._draws)
        return self._skewed or bool(self._failed or self._suspects) or unscored

    @property
    def wants_more(self) -> bool:
        """Whether more samples could well change the outcome."""
        if self._failed or self._confirmed:
            return False
        if self._suspects:
            return True
        if self._skew and (self._skew.p_value < _SUSPICIOUS or self._too_few):
            return True
        return leaning_symptom([(d, j) for d, j in self._judgements.items() if not d.on_speculative])

    @cached_property
    def conclusion(self) -> tuple[Outcome, str]:
        """SKIPPED if a case has failed by itself and the pool adds nothing to that."""
        if self._confirmed:
            return Outcome.FAIL, f"The samples do not follow the plain distribution. {self._describe_skew()}"
        if any(not draw.further for draw in self._failed):
            return Outcome.SKIPPED, ""
        if self._failed:
            draw, found = self._failed[0], self._judgements[self._failed[0]]
            which = f"{draw.case_id} with seed {draw.pair.request.seed}"
            return Outcome.FAIL, f"A further sample, of {which}, fails ({found.verdict}). {found.message}"
        if doubt := self._doubt():
            return Outcome.INCONCLUSIVE, f"Sampling is unproven: {doubt}."
        return Outcome.PASS, ""

    @property
    def symptoms(self) -> tuple[Symptom, ...]:
        return self._judgements[self._failed[0]].symptoms if self._failed else ()

    @property
    def case_ids(self) -> tuple[str, ...]:
        """The most telling first."""
        first = self._skewed_draws if self._confirmed else self._failed
        return tuple(dict.fromkeys(draw.case_id for draw in (*first, *self._draws)))

    def judgements(self) -> dict[str, Judgement]:
        return {draw.case_id: self._judge(draw) for draw in self._draws if not draw.further}

    def _judge(self, draw: Draw) -> Judgement:
        judgement, output = self._judgements[draw], draw.pair.speculative
        if judgement.outcome is Outcome.FAIL:
            return judgement
        assert isinstance(output, Generation)
        scored, length = draw.on_speculative.length if draw.on_speculative else 0, len(output.token_ids or ())
        if draw.setting in self._undescribed:
            why = _UNDESCRIBED
        elif not scored:
            why = _UNSCORED
        elif self.conclusion[0] is not Outcome.PASS:
            why = "the spec's samples together do not pass the sampling check"
        # The token that fills the context cannot go into a prompt.
        elif scored < length - 1:
            why = "the engine scores only the start of this one"
        else:
            message = (
                "Every token is one that the plain engine can draw, and the spec's samples pass together."
            )
            return replace(
                judgement, verdict=Verdict.CONSISTENT, outcome=Outcome.PASS, message=message, symptoms=()
            )
        return replace(
            judgement,
            outcome=Outcome.INCONCLUSIVE,
            message=f"A sampled output cannot be judged alone, and {why}.",
        )

    @property
    def _skewed(self) -> bool:
        return self._skew is not None and self._skew.p_value <= self._rate

    @cached_property
    def _skewed_draws(self) -> list[Draw]:
        assert self._skew is not None
        groups = list(self._groups.values())
        scored = [[draw for draw in group if draw.on_speculative] for group in groups]
        chosen = [scored[group][index] for group, index in self._skew.outputs]
        # With no plain side, the control is further draws of the same cases.
        ids = {draw.case_id for draw in chosen}
        controls = (draw for group in groups for draw in group if not draw.pair.speculative)
        return [*chosen, *(draw for draw in controls if draw.case_id in ids)]

    @cached_property
    def _confirmed(self) -> bool:
        if self._skew is None or not self._skewed:
            return False
        sides = on_speculative(self._skewed_draws), on_plain(self._skewed_draws)
        return betting.control_p_value(*sides, self._skew) <= _CONTROL_LEVEL

    @property
    def _too_few(self) -> bool:
        if self.sensitivity is not None:
            return False
        chances = np.concatenate([observation.chance_not_greedy for observation in self._tested])
        return self.tokens < _GREEDY_TOKENS or chances.mean() > _NEARLY_GREEDY

    def _describe_skew(self) -> str:
        assert self._skew is not None
        event, draws = self._skew.event, self._skewed_draws
        where = "Over all sampled cases" if len(by_setting(draws)) > 1 else f"At {draws[0].setting}"
        whole = sum(len(on_speculative(self._groups[setting])) for setting in by_setting(draws))
        if (part := len(on_speculative(draws))) < whole:
            where = f"In {part} of {whole} samples"
        seen, due = betting.counts(on_speculative(draws), event)
        plain_seen, plain_due = betting.counts(on_plain(draws), event)
        return (
            f"{where}, {event.value} came {seen:,} times where {due:,.0f} were due; "
            f"without drafts, {plain_seen:,} times where {plain_due:,.0f} were due."
        )

    def _doubt(self) -> str | None:
        if self._skew is None:
            return _UNDESCRIBED if self._undescribed else _UNSCORED
        if self._suspects:
            return (
                f"a token that cannot be drawn at {self._suspects[0].setting} came in {len(self._suspects)} "
                "of the samples, too few to show that the plain side never does the same. Add cases"
            )
        if self._skewed:
            return (
                f"the samples are skewed, but not clearly more than the control. {self._describe_skew()[:-1]}"
            )
        if self._too_few:
            factor = betting.shortfall(self._tested, self._rate)
            more = f"about {math.ceil(self.tokens * (factor - 1)):,} more like them" if factor else "others"
            return (
                f"{self.tokens:,} tokens could be tested, too few to see even a greedy sampler; it takes "
                f"{more}. Raise max_tokens or the temperature, add cases, or add --suite sampling"
            )
        if self._counters and not self._counters.accepted:
            return "no draft was accepted in a sampled request. Try --suite sampling, or another drafter"
        return None

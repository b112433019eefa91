import math
from dataclasses import replace

import pytest

from specparity.backends import Counters, Failure, Generation, Vocabulary
from specparity.backends.values import ParsedReply
from specparity.judging.judge import judge
from specparity.judging.noise import assume_noise, measure_noise
from specparity.judging.outcomes import rollback_warning, why_unproven
from specparity.judging.pairs import Evidence
from specparity.judging.symptom_rates import fail_one_sided_symptoms
from support.values import EOS, MODEL, UNK, output, pair, scores

FP32, BF16 = measure_noise("float32", []), measure_noise("bfloat16", [])
PLAIN, DIVERGED = [4, 5, 6, 7], [4, 9, 10, 11]
AGREES = scores(PLAIN, [0, 0, 0, 0])
CRASH = Failure(kind="crash", message="boom")


def prefilled(*regrets, on_plain=AGREES, own=None):
    return Evidence(prefill_on_plain=on_plain, prefill_on_speculative=scores(PLAIN, regrets), own=own)


def verdict(the_trial, evidence=None, noise=BF16):
    judgement = judge(the_trial, evidence or Evidence(), noise)
    return judgement.verdict.value, judgement.outcome.value


class TestRegret:
    def test_the_same_regret_is_a_fault_or_a_tie_by_dtype(self):
        assert verdict(pair(PLAIN, DIVERGED), prefilled(0, 0.06, 0, 0), FP32) == ("wrong_token", "fail")
        assert verdict(pair(PLAIN, DIVERGED), prefilled(0, 0.06, 0, 0), BF16) == ("near_tie", "pass")

    def test_a_tie_does_not_hide_a_later_fault(self):
        judgement = judge(pair(PLAIN, DIVERGED), prefilled(0, 0.1, 0, 3.0), BF16)
        assert (judgement.first_divergence, judgement.first_wrong, judgement.regret) == (1, 3, 3.0)

    def test_the_engines_own_scores_overrule_the_prefill_both_ways(self):
        acquitting, convicting = scores(PLAIN, [0, 0.1, 0, 0]), scores(PLAIN, [0, 2.0, 0, 0])
        assert verdict(pair(PLAIN, DIVERGED), prefilled(0, 0.1, 0, 3.0, own=acquitting))[0] == "near_tie"
        assert verdict(pair(PLAIN, DIVERGED), prefilled(0, 0, 0, 0, own=convicting))[0] == "wrong_token"

    def test_a_prefill_that_rejects_the_plain_output_decides_nothing(self):
        evidence = prefilled(0, 0, 0, 0, on_plain=scores(PLAIN, [0, 5.0, 0, 0]))
        assert verdict(pair(PLAIN, DIVERGED), evidence) == ("differs", "inconclusive")

    @pytest.mark.parametrize("shaping", [{"options": {"penalty": 2}}, {"min_tokens": 2}])
    def test_nor_does_one_that_cannot_know_the_processors(self, shaping):
        assert verdict(pair(PLAIN, DIVERGED, **shaping), prefilled(0, 0, 0, 0)) == ("differs", "inconclusive")

    def test_nan_scores_neither_pass_nor_fail(self):
        assert verdict(pair(PLAIN, DIVERGED), prefilled(0, math.nan, 0, 0)) == ("differs", "inconclusive")

    def test_an_impossible_token_fails_with_no_figure(self):
        judgement = judge(pair(PLAIN, DIVERGED), prefilled(0, math.inf, 0, 0), BF16)
        assert (judgement.verdict, judgement.regret) == ("wrong_token", None)

    def test_a_plain_engine_that_changes_its_mind_is_no_baseline(self):
        evidence = Evidence(own=scores([4, 12, 6, 7], [0, 4.0, 0, 0]))
        assert verdict(pair(PLAIN, DIVERGED), evidence) == ("no_baseline", "inconclusive")

    def test_coarse_logits_allow_more(self):
        assert (
            verdict(pair(PLAIN, DIVERGED), Evidence(own=scores(PLAIN, [0, 1.0, 0, 0], 0.5)))[0] == "near_tie"
        )
        assert verdict(pair(PLAIN, DIVERGED), Evidence(own=scores(PLAIN, [0, 1.0, 0, 0])))[0] == "wrong_token"


class TestNoise:
    @pytest.mark.parametrize(("regret", "tolerance"), [(0, 0.3), (0.25, 0.5), (0.9, 1.0)])
    def test_the_tolerance_follows_the_measure_between_floor_and_cap(self, regret, tolerance):
        assert measure_noise("bfloat16", [AGREES, scores([4], [regret])]).tolerance == pytest.approx(
            tolerance
        )

    def test_a_case_with_an_invalid_prefill_stays_out_of_the_pool(self):
        noise = measure_noise("bfloat16", [AGREES, scores([4, 5], [0.9, 6.0])])
        assert (noise.measured, noise.tokens) == (0, 4)


class TestRulesHoldAfterATie:
    @pytest.mark.parametrize(
        ("speculative", "request_fields", "expected"),
        [
            ([4, 9, 10, 11, 12], {}, "overrun"),
            ([4, 9, EOS, 11], {}, "overrun"),
            ([4, 9, EOS, 11], {"ignore_eos": True}, "near_tie"),
            ([4, 9, 10, 11], {"stop_token_ids": (10,)}, "overrun"),
            ([4, 9, 10, 11], {"stop": ("fg",)}, "overrun"),
            ([4, 9, 10, 11], {"stop": ("gh",)}, "near_tie"),
            ([4, 9, 10, 11], {"stop": ("fg",), "min_tokens": 3}, "near_tie"),
            ([4, 9, 10], {"stop": ("fg",)}, "near_tie"),
            ([4, 9], {"stop": ("from the prompt af",)}, "near_tie"),
            ([4, 9, 10], {"stop": ("x",)}, "truncated"),
            ([4, 9, 10], {}, "truncated"),
            ([4, 9, 10], {"prompt_ids": (4,) * 97}, "near_tie"),
            ([4, 9, EOS], {}, "near_tie"),
            ([4, 9, EOS], {"min_tokens": 2}, "near_tie"),
            ([4, 9, EOS], {"min_tokens": 3}, "truncated"),
        ],
    )
    def test_stops_and_budgets(self, speculative, request_fields, expected):
        evidence = Evidence(own=scores([*PLAIN, 8][: len(speculative)], [0] * len(speculative)))
        assert verdict(pair(PLAIN, speculative, **request_fields), evidence)[0] == expected

    def test_and_under_sampling(self):
        assert verdict(pair(PLAIN, [4, 9, EOS, 11], temperature=1)) == ("overrun", "fail")
        assert verdict(pair(PLAIN, [4, UNK, 10, 11], temperature=1)) == ("differs", "inconclusive")

    def test_a_rule_that_the_plain_side_breaks_too_is_not_blamed_on_speculation(self):
        evidence = Evidence(own=scores(PLAIN, [0] * 4))
        assert verdict(pair(PLAIN, DIVERGED, stop=("a",)), evidence)[0] == "near_tie"
        assert verdict(pair([*PLAIN, 8], PLAIN))[0] == "no_baseline"


@pytest.mark.parametrize(
    ("plain", "speculative", "expected"),
    [
        (PLAIN, PLAIN, ("identical", "pass")),
        (PLAIN, [], ("truncated", "fail")),
        (PLAIN, output(PLAIN, text="abdd"), ("bad_response", "fail")),
        (
            output(PLAIN, finish_reason="length"),
            output(PLAIN, finish_reason="stop"),
            ("bad_response", "fail"),
        ),
        (PLAIN, CRASH, ("crash", "fail")),
        (CRASH, CRASH, ("no_baseline", "inconclusive")),
        (PLAIN, Failure(kind="refused", message="no"), ("refused", "skipped")),
        (PLAIN, DIVERGED, ("differs", "inconclusive")),
        (PLAIN, [4, UNK, 6, 7], ("differs", "fail")),
        (PLAIN, [4, 0, 6, 7], ("differs", "fail")),
        (PLAIN, [4, EOS], ("differs", "inconclusive")),
    ],
)
def test_verdicts_without_scores(plain, speculative, expected):
    assert verdict(pair(plain, speculative)) == expected


@pytest.mark.parametrize(
    ("against", "for_", "expected"), [(12, 0, "fail"), (3, 0, "inconclusive"), (12, 9, "inconclusive")]
)
def test_unscored_differences_fail_only_when_a_symptom_takes_sides(against, for_, expected):
    faulty = [4, 9, UNK, 11]
    trials = [pair(PLAIN, faulty)] * against + [pair(faulty, PLAIN)] * for_
    judgements = fail_one_sided_symptoms([(each, judge(each, Evidence(), BF16)) for each in trials], 0.01)
    assert {judgement.outcome.value for judgement in judgements[:against]} == {expected}


def test_speculation_must_be_shown_to_have_run():
    assert "unproven" in why_unproven(None)
    assert "Nothing was drafted" in why_unproven(Counters(drafted=0, accepted=0))
    assert "None of 9" in why_unproven(Counters(drafted=9, accepted=0))
    assert why_unproven(Counters(drafted=9, accepted=1)) is None


def test_a_draft_cut_by_the_budget_is_not_a_rejection():
    assert rollback_warning(Counters(drafted=9, accepted=8)) is None
    assert "No draft was rejected" in rollback_warning(Counters(drafted=9, accepted=8, rejections=0))


class TestWithNoPlainSide:
    @pytest.mark.parametrize(
        ("regret", "undrafted", "expected"),
        [
            (0.25, None, "consistent"),
            (0.8, None, "no_baseline"),
            (3.0, 5, "wrong_token"),
            (3.0, 9, "no_baseline"),
        ],
    )
    def test_a_prefill_convicts_only_if_the_sampler_agrees_with_it(self, regret, undrafted, expected):
        evidence = Evidence(
            prefill_on_speculative=scores(PLAIN, [0, regret, 0, 0]), undrafted_token=undrafted
        )
        assert verdict(pair(None, DIVERGED), evidence, assume_noise("bfloat16"))[0] == expected

    def test_the_rules_still_hold(self):
        assert verdict(pair(None, [*PLAIN, 8]), Evidence(prefill_on_speculative=AGREES))[0] == "overrun"

    @pytest.mark.parametrize(
        ("parsed", "expected"), [(None, "bad_response"), (ParsedReply(calls=(("f", ""),)), "no_baseline")]
    )
    def test_a_parsers_own_quirks_are_not_blamed_on_speculation(self, parsed, expected):
        evidence = Evidence(prefill_on_speculative=AGREES)
        assert (
            verdict(pair(None, output(PLAIN, streamed=Generation(text="abd", parsed=parsed))), evidence)[0]
            == expected
        )


class TestNothingHidesBehindATie:
    TIE = Evidence(own=scores(PLAIN[:2], [0, 0]))
    SERVER = replace(MODEL, vocabulary=Vocabulary())

    @pytest.mark.parametrize("plain", [PLAIN, None])
    @pytest.mark.parametrize("token_id", [-1, 30])
    def test_an_id_outside_the_vocabulary(self, plain, token_id):
        faulty = Generation(token_ids=(4, 9, token_id, 5))
        judgement = judge(pair(plain, faulty), replace(self.TIE, prefill_on_speculative=self.TIE.own), BF16)
        assert (judgement.verdict, judgement.first_wrong) == ("wrong_token", 2)
        assert "unk_token" in judgement.symptoms

    def test_a_tail_with_no_scores(self):
        assert verdict(pair(PLAIN, DIVERGED), self.TIE)[0] == "near_tie"
        assert verdict(pair(PLAIN, [4, 9, UNK, UNK]), self.TIE) == ("differs", "inconclusive")
        assert verdict(pair(PLAIN, DIVERGED), replace(self.TIE, gap="scoring failed"))[0] == "differs"
        assert (
            verdict(pair(None, DIVERGED), Evidence(prefill_on_speculative=self.TIE.own))[0] == "no_baseline"
        )

    @pytest.mark.parametrize(
        "fault", [{"text": "af!!"}, {"completion_tokens": 99}, {"finish_reason": "abort"}]
    )
    def test_a_response_that_contradicts_its_own_ids(self, fault):
        assert verdict(pair(PLAIN, output(DIVERGED, **fault)), self.TIE)[0] == "bad_response"

    @pytest.mark.parametrize(
        ("ids", "text", "fields", "expected"),
        [
            ([4, 9, EOS], "af", {}, "near_tie"),
            ([4, 9, EOS], "af", {"ignore_eos": True}, "truncated"),
            ([4, 9, 10], "afg", {}, "truncated"),
            ([4, 9, 1, 10], "afg", {"stop": ("<s>",)}, "near_tie"),
        ],
    )
    def test_a_servers_word_for_the_ending(self, ids, text, fields, expected):
        the_trial = replace(
            pair(PLAIN, output(ids, text=text, finish_reason="stop"), **fields), model=self.SERVER
        )
        assert verdict(the_trial, Evidence(own=scores(PLAIN[: len(ids)], [0] * len(ids))))[0] == expected


@pytest.mark.parametrize(
    ("plain_stream", "stream", "expected"),
    [
        ({}, {"token_ids": (0, 0)}, "bad_response"),
        ({}, {"completion_tokens": 9}, "bad_response"),
        ({"text": "abcd "}, {"text": "!!!!"}, "bad_response"),
        ({"text": "abcd "}, {"text": "abcd "}, "identical"),
    ],
)
def test_a_stream_is_held_to_all_that_the_plain_one_keeps(plain_stream, stream, expected):
    whole = output(PLAIN, completion_tokens=4)
    sides = [replace(whole, streamed=replace(whole, **fields)) for fields in (plain_stream, stream)]
    assert verdict(pair(*sides))[0] == expected


class TestIdZero:
    """With a penalty, a server has no scores to give."""

    TEXT = replace(MODEL, vocabulary=Vocabulary(size=30, eos_ids=(EOS,), special_ids=(EOS,)))

    def outcome(self, token_ids, zero="!", model=TEXT):
        pieces = tuple(zero if token_id == 0 else "a" for token_id in token_ids)
        tied = pair(PLAIN, output(token_ids, pieces=pieces, text="".join(pieces)), options={"penalty": 2})
        return verdict(replace(tied, model=model))[1]

    def test_an_ordinary_mark_is_no_fault(self):
        assert self.outcome([4, 0, 10, 11]) == "inconclusive"
        assert self.outcome([4, 0, 10, 11], model=replace(MODEL, vocabulary=Vocabulary())) == "inconclusive"

    def test_a_run_of_it_is_and_so_is_a_special_token(self):
        assert self.outcome([4, 0, 0, 0]) == "fail"
        assert self.outcome([4, 0, 10, 11], zero="<pad>") == "fail"
        assert self.outcome([4, 0, 10, 11], model=MODEL) == "fail"

    @pytest.mark.parametrize(
        ("text", "outcome"), [("It is so! And on", "inconclusive"), ("It is so!!!!!!!!!!!!", "fail")]
    )
    def test_in_text(self, text, outcome):
        assert verdict(pair(Generation(text="It is so and on"), Generation(text=text)))[1] == outcome


@pytest.mark.parametrize(("sent", "outcome"), [(True, "fail"), (False, "skipped")])
def test_only_the_engine_s_own_refusal_fails_a_user_s_request(sent, outcome):
    refused = pair([5, 6], Failure(kind="refused", message="not with drafts", sent=sent))
    assert judge(replace(refused, must_be_served=True), Evidence(), measure_noise("", [])).outcome == outcome

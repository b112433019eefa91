"""The pure parts of the oracle for low precision, and of the search for a cause."""

import math
import random
from dataclasses import replace

import pytest
from scipy.stats import binom

from specparity.backends import Choice, Distribution, Request, TokenScore
from specparity.backends.checkpoint import has_experts
from specparity.backends.vllm.counters import per_request_steps
from specparity.judging.causes import ObservedOutput, find_cause
from specparity.judging.chance import binomial_tail
from specparity.judging.drift import measure_drift
from specparity.judging.families import Family
from specparity.judging.noise import measure_noise
from specparity.judging.screen import is_in_order
from specparity.judging.small_regrets import Scored, pool_regrets
from support.values import MODEL, output

NOISE = measure_noise("bfloat16", [])


@pytest.mark.parametrize(
    ("hits", "trials", "chance"), [(0, 5, 0.5), (10, 10, 0.5), (7, 400, 0.01), (3, 3, 0)]
)
def test_the_binomial_tail_is_scipys(hits, trials, chance):
    assert binomial_tail(hits, trials, chance) == pytest.approx(binom.sf(hits - 1, trials, chance))


def prefilled(logprobs, chosen=4):
    top = tuple(Choice(token_id=id_, piece="", logprob=value) for id_, value in logprobs.items())
    return TokenScore(logprob=logprobs[chosen], top=top)


@pytest.mark.parametrize(
    ("own", "nats"),
    [
        ({4: -2.0, 5: -3.0, 6: -5.0}, 0),
        ({4: -1.0, 5: -2.5, 6: -4.0}, 0.5),
        ({4: -1.0, 9: -1.5, 8: -3.0}, 1.0),
        ({7: -0.1, 8: -5.0, 9: -6.0}, 8.9),
        ({4: math.nan, 5: math.nan, 6: math.nan}, math.inf),
    ],
)
def test_drift_is_the_most_that_a_gap_has_moved(own, nats):
    listed = Distribution(logprob=0, token_ids=tuple(own), logprobs=tuple(own.values()))
    drift = measure_drift(output([4], logprobs=(listed,)), (prefilled({4: -1.0, 5: -2.0, 6: -4.0}),))
    assert drift.nats == (pytest.approx(nats),)


def ties(rng, blur, count=300):
    def one(number):
        gap = rng.uniform(0, 0.29)
        flipped = blur and rng.random() < 1 / (1 + math.exp(gap / blur))
        request = Request(prompt_ids=(number,), max_tokens=1)
        return Scored(request, (4 + flipped,), (prefilled({4: -1.0, 5: -1.0 - gap}, 4 + flipped),))

    return [one(number) for number in range(count)]


def pooled(plain, speculative):
    return pool_regrets(zip(plain, speculative, strict=True), NOISE, 0.001)


def test_pooling_keeps_its_false_alarm_rate_and_sees_the_blur_that_it_claims():
    rng = random.Random(0)
    alike = [pooled(ties(rng, 0.06, 100), ties(rng, 0.06, 100)) for _ in range(40)]
    assert not any(regrets.is_fault for regrets in alike)
    claimed = pooled(ties(rng, 0.04), ties(rng, 0.04)).sensitivity
    assert sum(pooled(ties(rng, 0.04), ties(rng, 1.5 * claimed)).is_fault for _ in range(10)) >= 9


def test_a_plain_side_that_equals_the_prefill_still_allows_for_rounding():
    rng = random.Random(1)
    assert not pooled(ties(rng, 0, 2000), ties(rng, 0.05, 2000)).is_fault


def heavy_tailed(rng, lenient=0.0):
    """Each logit has an error from Student's t with 3 degrees of freedom."""

    def one(number):
        gap, scale = rng.uniform(0, 1.2), 0.06 / math.sqrt(rng.gammavariate(1.5, 2 / 3))
        flipped = rng.gauss(0, scale) > gap or (gap < lenient and rng.random() < 0.2)
        request = Request(prompt_ids=(number,), max_tokens=1)
        return Scored(request, (4 + flipped,), (prefilled({4: -1.0, 5: -1.0 - gap}, 4 + flipped),))

    return [one(number) for number in range(600)]


def test_heavy_tails_neither_set_off_the_pool_nor_blind_it():
    rng, noise = random.Random(0), NOISE.widened(0.6)

    def alarms(lenient):
        sides = (zip(heavy_tailed(rng), heavy_tailed(rng, lenient), strict=True) for _ in range(10))
        return sum(pool_regrets(pairs, noise, 0.001).is_fault for pairs in sides)

    assert (alarms(0.0), alarms(0.5)) == (0, 10)


def test_one_tie_counts_once_however_many_cases_repeat_it():
    flipped = Scored(Request(prompt_ids=(9,), max_tokens=1), (5,), (prefilled({4: -1.0, 5: -1.25}, 5),))
    assert pooled([flipped] * 50, [flipped] * 50).seen == 1


STEPS = ((0, 0), (4, 4), (4, 1), (4, 0), (4, 4))


def observed(first_wrong, number=0, steps=STEPS):
    request = Request(prompt_ids=(4, 5 + number), max_tokens=14)
    return ObservedOutput(request, output([7] * 14, steps=steps), first_wrong)


@pytest.mark.parametrize(
    ("position", "words"),
    [
        (0, "Token 0 comes from a step with no draft."),
        (2, "Token 2 is the drafter's: number 2 of a draft of 4, and accepted."),
        (5, "Token 5 is the bonus after a draft of 4 that was accepted whole."),
        (7, "Token 7 replaces number 2 of a draft of 4, which was rejected."),
        (
            8,
            "Token 8 replaces number 1 of a draft of 4, which was rejected. The step before had a rejection.",
        ),
    ],
)
def test_a_wrong_token_is_placed_in_its_block(position, words):
    assert find_cause("wrong_token", [observed(position)], MODEL, {}) == ((words,), None)


def test_a_boundary_is_named_only_when_it_is_near():
    clues = find_cause("wrong_token", [observed(5, steps=None)], MODEL, {"window": 8, "context": 100}).clues
    assert clues == ("It follows 7 tokens in all, near a boundary: the window (8).",)


def test_a_family_takes_more_wrong_tokens_than_chance_would_put_in_one_place():
    def family(positions):
        return find_cause(
            "wrong_token", [observed(at, n) for n, at in enumerate(positions)], MODEL, {}
        ).family

    assert family([5, 13, 5, 13, 5]) is Family.VERIFICATION
    assert family([5, 13]) is None
    assert family([0, 2, 5, 7, 12]) is None


def test_late_wrong_tokens_are_an_overflow_only_past_a_known_boundary():
    late = [observed(12 + n % 2, n, steps=None) for n in range(8)]
    assert find_cause("wrong_token", late, MODEL, {}).family is None
    assert find_cause("wrong_token", late, MODEL, {"window": 13}).family is Family.OVERFLOW


def test_experts_are_seen_under_any_of_their_names():
    configs = [{"num_local_experts": 8}, {"ffn_config": {"moe_num_experts": 4}}, {"num_experts": 1}, {}]
    assert list(map(has_experts, configs)) == [True, True, False, False]


def test_vllms_steps_are_used_only_if_they_account_for_every_token():
    summary = {"per_step_drafted": [4, 4], "per_step_accepted": [4, 1]}
    assert per_request_steps(summary, 8, may_skip=False) == ((0, 0), (4, 4), (4, 1))
    assert per_request_steps(summary, 9, may_skip=False) is None
    assert per_request_steps(summary, 8, may_skip=True) is None


@pytest.mark.parametrize("flaw", [{"text": "ab"}, {"finish_reason": "stop"}, {"pieces": None}])
def test_the_screen_passes_no_flaw_in_the_response(flaw):
    request, whole = Request(prompt_ids=(4,), max_tokens=3), output([4, 5, 6], finish_reason="length")
    assert is_in_order(request, whole, MODEL)
    assert not is_in_order(request, replace(whole, **flaw), MODEL)

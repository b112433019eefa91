import numpy as np
import pytest

from specparity.backends import Counters
from specparity.judging.acceptance import (
    compare_paired,
    compare_unpaired,
    is_trained,
    judge_drafter,
    judge_floor,
    measure,
)
from specparity.judging.acceptance.intervals import TAIL
from specparity.judging.verdicts import Outcome

TRIALS = 200
K = 7
# Requests' rates then have a standard deviation of 4.5 points about 20%. At a likeness of 10 it is 13.
AS_ASSUMED = 70


def request(rng, keep, drafts):
    """`keep` is this request's chance of keeping each next token."""
    lengths = np.minimum(rng.geometric(1 - keep, drafts) - 1, K)
    return Counters(
        drafted=K * drafts,
        accepted=int(lengths.sum()),
        drafts=drafts,
        accepted_per_position=tuple(int((lengths > place).sum()) for place in range(K)),
    )


def prompts(rng, count, likeness):
    keeps, drafts = rng.beta(0.58 * likeness, 0.42 * likeness, count), rng.integers(20, 90, count)
    return list(zip(keeps, map(int, drafts), strict=True))


def requests(rng, given, factor=1.0):
    return [request(rng, keep * factor, drafts) for keep, drafts in given]


def aggregate(rate, drafted=60_000, k=K):
    return measure([Counters(drafted=drafted, accepted=round(rate * drafted))], k)


def test_figures_are_sums_of_counts():
    found = measure(
        [
            Counters(drafted=30, accepted=15, drafts=10, accepted_per_position=(8, 5, 2)),
            Counters(drafted=0, accepted=0, drafts=0),
            Counters(drafted=270, accepted=45, drafts=90, accepted_per_position=(32, 13)),
        ]
    )
    assert (found.rate, found.mean_length, found.per_position) == (0.2, 1.6, (0.4, 0.18, 0.02))


def test_what_cannot_be_known_is_null():
    figures = measure([Counters(drafted=100, accepted=20)]).to_dict()
    assert figures["mean_length"] is figures["per_position"] is None
    assert "5 tokens long" in figures["assumption"]
    assert measure([]).to_dict()["rate"] is None


@pytest.mark.parametrize("accepted", [0, 40])
def test_a_unanimous_count_still_has_an_interval(accepted):
    low, high = measure([Counters(drafted=40, accepted=accepted, drafts=10)] * 6).interval
    assert low <= accepted / 40 <= high
    assert high - low > 0.1


@pytest.mark.parametrize(
    ("count", "likeness", "as_total"),
    [(2, 30, False), (6, 10, False), (40, 10, False), (40, AS_ASSUMED, True)],
)
def test_intervals_cover_the_truth(count, likeness, as_total):
    rng = np.random.default_rng(0)
    keeps = rng.beta(0.58 * likeness, 0.42 * likeness, 100_000)
    reached = [float(np.mean(keeps**place)) for place in range(1, K + 1)]
    truths = (sum(reached) / K, 1 + sum(reached), reached[1])
    covered = np.zeros(3)
    for _ in range(TRIALS):
        clusters = requests(rng, prompts(rng, count, likeness))
        found = measure([Counters.total(clusters)] if as_total else clusters)
        intervals = (found.interval, found.mean_length_interval, found.per_position_intervals[1])
        covered += [low <= truth <= high for truth, (low, high) in zip(truths, intervals, strict=True)]
    # 95%, less two standard errors of this many trials.
    assert covered.min() / TRIALS >= 0.92


def test_one_large_part_among_small_ones_still_gives_a_useful_interval():
    parts = [(30, 20, 10), (12, 12, 4), (21, 3, 7), (9, 2, 3), (259, 177, 90)]
    low, high = measure([Counters(drafted=a, accepted=b, drafts=c) for a, b, c in parts]).interval
    assert 0.25 < low < 0.5 < 0.8 < high < 0.95


def paired(a, b):
    return compare_paired(list(zip(a, b, strict=True)))


def unpaired(a, b):
    return compare_unpaired(measure(a), measure(b))


def summed(a, b):
    return unpaired([Counters.total(a)], [Counters.total(b)])


@pytest.mark.long
@pytest.mark.parametrize("count", [4, 24])
@pytest.mark.parametrize(
    ("compare", "same_prompts", "likeness"),
    [(paired, True, 10), (unpaired, False, 10), (summed, True, 10), (summed, False, AS_ASSUMED)],
)
def test_equal_setups_alarm_no_more_often_than_stated(compare, same_prompts, likeness, count):
    rng = np.random.default_rng(1)
    alarms = 0
    for _ in range(TRIALS):
        given = prompts(rng, count, likeness)
        others = given if same_prompts else prompts(rng, count, likeness)
        alarms += compare(requests(rng, given), requests(rng, others)).outcome is Outcome.FAIL
    print(f"{compare.__name__}, {count} requests: {alarms} alarms in {TRIALS}")
    assert alarms <= TAIL * TRIALS


@pytest.mark.parametrize("k", [K, None])
def test_the_public_figures_from_aggregate_counts(k):
    assert compare_unpaired(aggregate(0.19, k=k), aggregate(0.167, k=k)).outcome is Outcome.FAIL
    assert compare_unpaired(aggregate(0.203, k=k), aggregate(0.199, k=k)).outcome is Outcome.PASS


def test_pairing_finds_a_drop_that_differences_between_prompts_hide():
    rng = np.random.default_rng(2)
    given = prompts(rng, 40, likeness=4)
    a, b = requests(rng, given), requests(rng, given, factor=0.9)
    assert paired(a, b).outcome is Outcome.FAIL
    assert unpaired(a, b).outcome is Outcome.INCONCLUSIVE


def test_a_significant_drop_within_the_margin_passes():
    a, b = aggregate(0.6, 10**7), aggregate(0.58, 10**7)
    assert compare_unpaired(a, b).outcome is Outcome.PASS
    assert compare_unpaired(a, b, margin=0.02).outcome is Outcome.FAIL


@pytest.mark.parametrize(("rate", "settled"), [(0.167, Outcome.FAIL), (0.19, Outcome.PASS)])
def test_the_data_that_is_asked_for_settles_it(rate, settled):
    first = compare_unpaired(aggregate(0.19, 2000), aggregate(rate, 2000))
    assert first.outcome is Outcome.INCONCLUSIVE
    drafted = 2000 * first.data_factor
    assert compare_unpaired(aggregate(0.19, drafted), aggregate(rate, drafted)).outcome is settled


def test_a_few_short_requests_that_agree_by_chance_are_no_alarm():
    pair = (Counters(drafted=4, accepted=1, drafts=1), Counters(drafted=4, accepted=0, drafts=1))
    assert compare_paired([pair] * 3).outcome is Outcome.INCONCLUSIVE


def test_a_marked_rise_passes_with_a_note():
    found = compare_unpaired(aggregate(0.3), aggregate(0.6))
    assert found.outcome is Outcome.PASS
    assert "loops" in found.notes[0]


def test_nothing_accepted_or_drafted_is_never_a_pass():
    assert compare_unpaired(aggregate(0), aggregate(0)).outcome is Outcome.INCONCLUSIVE
    assert compare_unpaired(aggregate(0.5), measure([])).outcome is Outcome.INCONCLUSIVE
    assert compare_unpaired(aggregate(0.58), aggregate(0, 1348)).outcome is Outcome.FAIL


def test_a_longer_draft_is_no_regression():
    def drafting(*kept, positions=True):
        counts = {"drafted": 10_000 * len(kept), "accepted": sum(kept), "drafts": 10_000}
        return measure([Counters(**counts, accepted_per_position=kept if positions else ())])

    short = drafting(7000, 5000)
    assert compare_unpaired(short, drafting(7000, 5000, 3000, 1000)).outcome is Outcome.PASS
    assert compare_unpaired(short, drafting(5000, 3000, 2000, 1000)).outcome is Outcome.FAIL
    bare = drafting(7000, 5000, 3000, 1000, positions=False)
    assert compare_unpaired(short, bare).outcome is Outcome.INCONCLUSIVE


@pytest.mark.parametrize(
    ("method", "accepted", "drafted", "k", "outcome"),
    [
        ("qwen3_next_mtp", 0, 1348, 2, Outcome.FAIL),
        ("EAGLE3", 40, 4000, 4, Outcome.FAIL),
        ("eagle3", 0, 40, 4, Outcome.INCONCLUSIVE),
        ("eagle", 3000, 64_000, 64, Outcome.PASS),
        ("ngram", 0, 1348, 2, Outcome.PASS),
        (None, 0, 1348, None, Outcome.FAIL),
        (None, 3, 1348, None, Outcome.FAIL),
        (None, 150, 10_000, 4, Outcome.INCONCLUSIVE),
        (None, 800, 10_000, 4, Outcome.PASS),
    ],
)
def test_a_dead_drafter(method, accepted, drafted, k, outcome):
    found = measure([Counters(drafted=drafted, accepted=accepted)], k)
    assert judge_drafter(found, trained=is_trained(method)).outcome is outcome


@pytest.mark.parametrize(
    ("floor", "outcome"), [(0.4, Outcome.PASS), (0.5, Outcome.INCONCLUSIVE), (0.6, Outcome.FAIL)]
)
def test_a_floor_is_judged_by_the_interval(floor, outcome):
    assert judge_floor(aggregate(0.5), floor).outcome is outcome

"""Simulated runs of some hundred mixed cases: one bug is one group, and two are two."""

import random
from collections import Counter

import pytest

from specparity.judging.triggers import Occurrence, blame

PROCESSORS = [f"options.p{n}" for n in range(10)]
SUITE = [
    *[frozenset()] * 100,
    *[frozenset({"stop"})] * 50,
    *[frozenset({"stop", "stream"})] * 15,
    *[frozenset({"min_tokens", "stop_token_ids", "processor"})] * 30,
    *[frozenset({"logprobs"})] * 20,
    *[frozenset({"past the window"})] * 25,
    *[frozenset({"past the window", "past the trained length"})] * 25,
    *[frozenset({name, "processor"}) for name in PROCESSORS] * 2,
]


def groups(bugs, seed):
    """`bugs` give each trigger's rate, and None that of any case. Returns the bugs in each group."""
    draw, failing, struck, passing = random.Random(seed).random, [], [], Counter()
    for number, case in enumerate(SUITE):
        hits = [
            n for n, bug in enumerate(bugs) for t, rate in bug.items() if t in {*case, None} and draw() < rate
        ]
        if hits:
            failing.append(Occurrence(case, number))
            struck.append(hits[0])
        else:
            passing[case] += 1
    found = {}
    for bug, trigger in zip(struck, blame(failing, passing), strict=True):
        found.setdefault(trigger, Counter())[bug] += 1
    return sorted(counts.most_common(1)[0][0] for counts in found.values())


@pytest.mark.parametrize(
    "bug",
    [
        *({None: rate} for rate in (0.01, 0.03, 0.1, 0.5, 0.95)),
        {None: 0.2, "past the window": 0.6},
        {"processor": 0.5},
        dict.fromkeys(PROCESSORS, 1),
        {"past the window": 0.2, "past the trained length": 0.8},
    ],
    ids=str,
)
def test_one_bug_is_one_group(bug):
    assert sum(len(groups([bug], seed)) > 1 for seed in range(20)) <= 1


@pytest.mark.parametrize(
    "bugs",
    [
        [{"options.p0": 1}, {"past the trained length": 0.6}],
        [{"options.p0": 1}, {"options.p1": 1}],
        [{"options.p0": 1}, {None: 0.01}, {"min_tokens": 0.5}],
        [{"min_tokens": 0.3}, {"logprobs": 0.4}],
        [{"logprobs": 1}, {None: 0.05}],
    ],
    ids=str,
)
def test_different_bugs_are_apart(bugs):
    assert sum(groups(bugs, seed) == list(range(len(bugs))) for seed in range(20)) >= 15


def test_a_wrong_token_that_comes_without_a_setting_is_not_its_doing():
    failing = [Occurrence(frozenset(), "one token"), *[Occurrence(frozenset({"stop"}), "one token")] * 30]
    failing.append(Occurrence(frozenset(), "another"))
    assert set(blame(failing, Counter({frozenset(): 300}))) == {None}

"""A grammar can fail on what happens to be drawn. Each side then fails on other seeds."""

import json

import pytest

import specparity

SPEC = json.dumps({"method": "ngram", "bad_seeds": [3]})


def run(seed, **engine):
    grammar = {"structured_outputs": {"regex": ".*"}}
    case = {"prompt": "a", "max_tokens": 8, "temperature": 1, "seed": seed, "options": grammar}
    engine |= {"grammars": True}
    return specparity.run(backend="scripted", model="none", specs=[SPEC], cases=[case], engine=engine)


@pytest.mark.parametrize("seed", [3, 1], ids=["the case itself", "a further sample"])
def test_a_failed_sample_counts_only_if_no_plain_one_fails_so(seed):
    (finding,) = run(seed).findings
    assert "the grammar rejected a token" in finding.message
    assert not run(seed, bad_seeds=[5]).findings


def test_the_verdict_says_that_the_plain_side_fails_too():
    (result,) = run(3, bad_seeds=[5]).results
    assert (result.verdict, "fail on the plain side too" in result.message) == ("no_baseline", True)

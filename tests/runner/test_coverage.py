"""A trigger counts as tested by what the engine did, not by what was asked."""

import pytest

import specparity

SCRIPTED = {"backend": "scripted", "model": "none", "dtype": "float32"}
CASES = [{"prompt": f"case {n}", "max_tokens": 8} for n in range(4)]
SPECIAL = {"prompt": "special", "max_tokens": 8, "min_tokens": 2}


def coverage(*specs, cases=(*CASES, SPECIAL)):
    report = specparity.run(**SCRIPTED, specs=specs, cases=cases)
    document = report.to_dict()["coverage"]
    return document["tested"], {gap["trigger"]: gap for gap in document["not_tested"]}, str(report)


def test_it_names_the_way_to_what_the_cases_left_out():
    tested, gaps, text = coverage("ngram")
    assert {"min_tokens", "max_tokens", "batches", "rejected drafts"} <= set(tested)
    assert not set(tested) & set(gaps)
    assert gaps["stop strings"]["flag"] == "--suite standard"
    assert gaps["aborted requests"]["reason"] == "the backend cannot ask for it"
    assert "Tested: rejected drafts, max_tokens, min_tokens" in text


@pytest.mark.parametrize(
    ("spec", "reason"),
    [("ngram:accepts_in=other", "do not reach it"), ("ngram:dies_of=special", "the engine crashed on it")],
)
def test_a_case_without_accepted_drafts_or_an_output_tests_nothing(spec, reason):
    tested, gaps, _ = coverage(spec)
    assert "min_tokens" not in tested
    assert reason in gaps["min_tokens"]["reason"]


def test_a_gap_of_one_spec_names_it():
    tested, gaps, _ = coverage("ngram", "ngram:only=special,refuses=true")
    assert "max_tokens" in tested
    assert gaps["min_tokens"]["specs"] == ["ngram:only=special,refuses=true"]
    assert gaps["stop strings"]["specs"] == []


def test_an_option_is_not_tested_by_later_cases_that_lack_it():
    penalised = {"prompt": "special", "max_tokens": 8, "options": {"frequency_penalty": 1}, "wave": 0}
    cases = [penalised, *(case | {"wave": 1} for case in CASES)]
    assert "frequency_penalty" in coverage("ngram", cases=cases)[0]
    _, gaps, _ = coverage("ngram:only=special,refuses=true", cases=cases)
    assert gaps["frequency_penalty"]["reason"] == "the engine refuses it"


def test_a_key_that_the_backend_cannot_send_is_an_error():
    with pytest.raises(specparity.UsageError, match="cannot send 'abort_after'"):
        coverage("ngram", cases=[{"prompt": "a", "abort_after": 2}])

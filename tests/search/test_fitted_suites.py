import pytest

import specparity

pytestmark = pytest.mark.engine


@pytest.mark.parametrize(
    ("suite", "fault", "kind"),
    [
        ("boundaries", "chunk-taken-for-draft", "wrong_token"),
        ("boundaries", "short-tail-taken-for-draft", "wrong_token"),
        ("stops", "stop-string-at-block-end", "overrun"),
        ("batch", "prefix-entry-unwritten", "wrong_token"),
        ("processors", "bias-on-first-only", "wrong_token"),
        ("processors", "character-split", "bad_response"),
        ("pairs", "logprobs-of-first-row", "logprob_drift"),
        ("scheduling", "rejected-token-recomputed", "wrong_token"),
        pytest.param("scheduling", "aborted-draft-kept", "wrong_token", marks=pytest.mark.long),
        pytest.param("scheduling", "joined-one-short", "wrong_token", marks=pytest.mark.long),
        pytest.param("scheduling", "rows-past-the-graph", "wrong_token", marks=pytest.mark.long),
        pytest.param("samplers", "later-choices-unchecked", "sampling", marks=pytest.mark.long),
        ("long-context", "cache-wraps", "wrong_token"),
    ],
)
def test_each_suite_reaches_a_fault_of_its_kind(tiny_llama, suite, fault, kind):
    spec = f"draft:error_rate=0.3,fault={fault}"
    report = specparity.run(backend="reference", model=tiny_llama, specs=[spec], suites=[suite])
    assert kind in {finding.kind for finding in report.findings}


@pytest.mark.long
def test_a_correct_decoder_passes_them_all(tiny_llama):
    report = specparity.run(
        backend="reference", model=tiny_llama, specs=["draft:error_rate=0.3"], suites=["all"]
    )
    assert (report.outcome, report.findings) == ("pass", ())


def test_the_default_run_passes_a_correct_decoder_and_says_what_it_covered():
    report = specparity.run(backend="reference", model="tiny:llama,context=160", specs=["ngram"])
    assert (report.outcome, report.findings) == ("pass", ())
    assert "smoke/list" in {result.case.id for result in report.results}
    coverage = report.to_dict()["coverage"]
    assert {
        "rejected drafts",
        "stop ids",
        "stop strings",
        "min_tokens",
        "batches of over 16",
        "greedy beside sampled",
        "joining a running batch",
        "aborted requests",
        "preemption",
        "min_p",
        "several choices",
        "logprobs",
        "streams",
        "frequency_penalty",
        "the end of the context (160 tokens)",
    } <= set(coverage["tested"])
    assert "--suite standard" not in {gap["flag"] for gap in coverage["not_tested"]}

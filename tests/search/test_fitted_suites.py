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

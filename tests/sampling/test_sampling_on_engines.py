"""The sampling suite on real decoders, healthy and with planted faults."""

from pathlib import Path

import pytest

import specparity

pytestmark = [pytest.mark.engine, pytest.mark.long]

PLANTED = Path(__file__).parents[1] / "support" / "planted_sampling"
REFERENCE_FAULTS = [
    "ngram:fault=silently-greedy",
    "ngram:fault=no-residual",
    "draft:fault=silently-greedy",
    "draft:fault=no-residual",
    "draft:fault=proposal-mismatch",
    "draft:fault=filters-skipped",
]


def run(backend, spec, **arguments):
    report = specparity.run(
        backend=backend, model="tiny:llama", specs=[spec], suites=["sampling"], **arguments
    )
    print(report)
    return report


def assert_caught(report):
    assert report.outcome == "fail"
    assert {finding.kind for finding in report.findings} <= {"sampling", "wrong_token"}
    assert report.to_dict()["specs"][0]["sampling"]["tokens"] <= 5000


@pytest.mark.parametrize("spec", REFERENCE_FAULTS)
def test_a_fault_of_the_reference_decoder_is_caught_within_5000_tokens(spec):
    assert_caught(run("reference", spec))


@pytest.mark.parametrize("fault", ["greedy", "no_residual"])
def test_a_fault_in_transformers_is_caught_within_5000_tokens(fault):
    assert_caught(run("transformers", "draft", env={"PYTHONPATH": str(PLANTED), "PLANTED_SAMPLER": fault}))


@pytest.mark.parametrize("backend", ["reference", "transformers"])
@pytest.mark.parametrize("spec", ["ngram", "draft"])
def test_a_healthy_decoder_passes(backend, spec):
    report = run(backend, spec)
    assert (report.outcome, {result.verdict for result in report.results}) == ("pass", {"consistent"})

"""vLLM 0.32 on a CPU samples drafted positions with uninitialised settings, unless it is repaired."""

import pytest

import specparity

pytestmark = [pytest.mark.vllm, pytest.mark.long]

# With a temperature alone the bug is silent. With top_k it can also crash.
CASES = [
    {"prompt": "the cat and the dog and the", "temperature": temperature, "seed": seed, "ignore_eos": True}
    for seed, temperature in enumerate([0.6, 1.0])
]


def run(model, python, **arguments):
    return specparity.run(backend="vllm", model=model, python=python, specs=["ngram"], **arguments)


def test_the_stock_bug_fails_the_check(tiny_llama, vllm_python):
    report = run(tiny_llama, vllm_python, cases=CASES, env={"SPECPARITY_VLLM_STOCK_EXPAND": "1"})
    print(report)
    assert report.outcome == "fail"
    assert "sampling" in [finding.kind for finding in report.findings]


def test_the_repaired_engine_passes(tiny_llama, vllm_python):
    report = run(tiny_llama, vllm_python, cases=CASES, suites=["sampling"])
    print(report)
    assert report.outcome == "pass"
    assert {result.verdict for result in report.results} == {"consistent"}

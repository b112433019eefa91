"""Tool calls, reasoning and request logs on real vLLM, with a model that recites."""

import pytest

import specparity
from support.agent_traffic import FOR_TEMPLATES, FOR_VLLM, write_agent_tokenizer, write_log

pytestmark = [pytest.mark.vllm, pytest.mark.long]


@pytest.fixture
def options(vllm_python, tmp_path):
    return {"python": vllm_python, "model": f"script:{write_agent_tokenizer(tmp_path / 'tokenizer')}"}


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.jsonl", FOR_TEMPLATES | FOR_VLLM)


def launch_line(tools, reasoning):
    speculation = '{"method": "mtp", "num_speculative_tokens": 3}'
    return (
        f"vllm serve big/model -tp 8 --enable-auto-tool-choice --tool-call-parser {tools} "
        f"--reasoning-parser {reasoning} --speculative-config '{speculation}'"
    )


def assert_the_log_passes(report):
    print(report)
    outcomes = {result.case.id: result.outcome for result in report.results}
    for name in FOR_TEMPLATES.keys() - {"completion"} | FOR_VLLM.keys():
        assert outcomes.get(f"{name}:greedy", outcomes[name]) == "pass", report
    assert report.outcome == "pass", report


def test_the_deepseek_parser_cuts_arguments_and_loses_text(options):
    report = specparity.run(
        launch=launch_line("deepseek_v31", "deepseek_v3"), specs=["k=16"], suites=["tools"], **options
    )
    names = {finding.known_bug and finding.known_bug.id for finding in report.findings}
    # A call is lost only if one step holds all 17 tokens of the shortest, and no case aims so long a step.
    names -= {"vllm-parser-deepseek-lost-call"}
    assert names == {"vllm-parser-deepseek-arguments", "vllm-parser-deepseek-lost-text"}
    assert any(
        """arguments are '{"city": "Lima", "days": 5' where""" in result.message for result in report.results
    )


def test_hermes_passes_with_a_log(options, log):
    """With the default suite, which also meets bugs of the engine that no parser has a part in."""
    report = specparity.run(
        launch=launch_line("hermes", "qwen3"),
        suites=["standard"],
        cases=[log],
        max_tokens=24,
        allow_known_bugs=True,
        **options,
    )
    assert_the_log_passes(report)
    met = {finding.known_bug.id for finding in report.findings}
    assert met <= {"vllm-min-tokens-bonus", "vllm-cpu-top-k-without-drafts"}
    tested = report.to_dict()["coverage"]["tested"]
    assert {"several tool calls", "a grammar after reasoning", "structured output"} <= set(tested)


def test_a_log_in_process(options, log):
    assert_the_log_passes(
        specparity.run(backend="vllm", suites=["structured"], cases=[log], max_tokens=24, **options)
    )

import json
import subprocess
from pathlib import Path

import pytest

import specparity
from support.commands import CHECKOUT

pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("parsers")]


def test_deepseek_v31_cuts_the_arguments_and_hermes_passes(vllm_python):
    report = specparity.parsers(python=vllm_python, tool_parsers=["deepseek_v31", "hermes"], examples=1)

    cut = next(finding for finding in report.findings if finding.cause == "tool/deepseek_v31: arguments")
    assert cut.needs == ('["}", "<｜tool▁call▁end｜>"] in one step',)
    assert [r.case.id for r in report.results if r.outcome != "fail"] == ["tool/hermes"]
    assert report.results[-1].outcome == "pass"


@pytest.fixture(scope="module")
def sweep(vllm_python, tmp_path_factory):
    return specparity.parsers(
        python=vllm_python, allow_known_bugs=True, out=tmp_path_factory.mktemp("parsers")
    )


@pytest.mark.long
@pytest.mark.parametrize("kind", ["tool/", "reasoning/"])
def test_four_in_five_parsers_pass_or_show_a_fault(sweep, kind):
    outcomes = {result.case.prompt: result.outcome for result in sweep.results}
    own = [outcome for name, outcome in outcomes.items() if name.startswith(kind) and "+" not in name]

    assert sum(outcome in ("pass", "fail") for outcome in own) >= 0.8 * len(own) > 0


@pytest.mark.long
def test_the_findings_are_the_known_bugs(sweep):
    assert [finding.cause for finding in sweep.findings if not finding.known_bug] == []
    assert len({finding.known_bug.id for finding in sweep.findings}) >= 20
    assert sweep.outcome == "pass"


@pytest.mark.long
def test_each_script_shows_its_fault_and_so_does_the_chat_endpoints_own_code(sweep, vllm_python):
    bundles = [str(finding.bundle) for finding in sweep.findings]
    command = [vllm_python, CHECKOUT / "tests/support/vllm_chat_endpoint.py", *bundles]

    answers = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])

    assert {name: (one["status"], one["served_wrong"]) for name, one in answers.items()} == dict.fromkeys(
        bundles, (1, True)
    )
    assert subprocess.run([vllm_python, "-I", Path(bundles[0], "repro.py")]).returncode == 1

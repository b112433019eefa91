"""The openai backend on real vLLM servers."""

import json
import shlex
from dataclasses import replace

import psutil
import pytest

import specparity
from specparity.backends import Setup, Spec
from specparity.backends.conformance import check_conformance
from specparity.backends.openai.launcher import LaunchedVllm
from specparity.options import DEFAULT_MODEL
from support.commands import specparity as command
from support.vllm_faults import OPTIONS, SYMPTOMS, PlantedFaults, case

pytestmark = [pytest.mark.vllm, pytest.mark.long]

NGRAM = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
ARGUMENTS = ("--max-model-len", "512", "--enable-auto-tool-choice", "--tool-call-parser", "hermes")
KEY = "key-of-the-test"
CITY = {"type": "object", "properties": {"city": {"enum": ["Rome", "Oslo"]}}, "required": ["city"]}
TOOL_CALL = {
    "id": "tool",
    "messages": [{"role": "user", "content": "What is the weather in Rome?"}],
    "max_tokens": 24,
    "stream": True,
    "options": {
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": CITY}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
    },
}


@pytest.fixture(scope="module")
def servers(vllm_python, planted):
    arguments = (*ARGUMENTS, "--api-key", KEY)
    setup = Setup(
        backend="openai", model=DEFAULT_MODEL, dtype="float32", python=vllm_python, serve_arguments=arguments
    )
    plain = LaunchedVllm(setup, None)
    try:
        speculative = LaunchedVllm(replace(setup, options=OPTIONS, env=planted.env), NGRAM)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SPECPARITY_API_KEY", KEY)
            yield {"plain_url": plain.url, "spec_url": speculative.url}
        speculative.stop()
    finally:
        plain.stop()


@pytest.mark.xdist_group("vllm-servers")
class TestRunningServers:
    def test_the_adapter_conforms(self, servers):
        assert check_conformance(Setup(backend="openai", model="", **servers), Spec(method="server")) == []

    def test_healthy_cases_are_identical_with_drafts_accepted_and_rejected(self, servers):
        report = specparity.run(**servers, suites=["scripts"], cases=[TOOL_CALL], max_tokens=6)
        assert ({result.verdict.value for result in report.results}, report.outcome) == (
            {"identical"},
            "pass",
        )
        assert 0 < report.specs[0].accepted < report.specs[0].drafted
        assert all(result.speculative.token_ids for result in report.results)
        assert KEY not in json.dumps(report.to_dict())

    @pytest.mark.parametrize("sides", [("plain_url", "spec_url"), ("spec_url",)])
    def test_planted_faults_are_caught_where_they_fired(self, servers, planted, sides):
        urls = {side: servers[side] for side in sides}
        report = specparity.run(**urls, dtype="float32", cases=[case(fault) for fault in SYMPTOMS])
        for result in report.results:
            assert (result.verdict, result.first_divergence) == (
                "wrong_token",
                planted.position(result.case.id),
            )
            assert len(sides) == 1 or SYMPTOMS[result.case.id] in result.symptoms

    def test_alone_it_is_consistent_where_a_teacher_is_valid(self, servers):
        cases = [
            {"prompt": "x y z x y z x y", "stream": True},
            {"prompt": "x", "options": {"presence_penalty": 1}},
        ]
        report = specparity.run(spec_url=servers["spec_url"], cases=[*cases, TOOL_CALL], max_tokens=16)
        assert [result.verdict for result in report.results] == ["consistent", "no_baseline", "no_baseline"]

    def test_a_server_that_does_not_speculate_is_no_pass(self, servers):
        report = specparity.run(spec_url=servers["plain_url"], suites=["smoke"])
        assert (report.exit_code, "does not speculate" in str(report)) == (3, True)

    def test_swapped_servers(self, servers):
        with pytest.raises(specparity.UsageError, match="swapped"):
            specparity.run(plain_url=servers["spec_url"], spec_url=servers["plain_url"])

    def test_a_wrong_key(self, servers):
        with pytest.raises(specparity.UsageError, match="rejects the API key: HTTP 401"):
            specparity.run(**servers, env={"SPECPARITY_API_KEY": "another"})


def test_a_launch_script_gives_both_sides_and_leaves_nothing(vllm_python, tmp_path):
    (tmp_path / "serve.sh").write_text(f"""#!/bin/bash
        touch {tmp_path}/ran
        export NAME=served-from-{tmp_path.name}
        MODEL={DEFAULT_MODEL}
        taskset -c 200-203 vllm serve "$MODEL" --host 0.0.0.0 --port 80 --dtype float32 \\
            --max-model-len 512 --served-model-name $NAME --api-key hunter2 \\
            --speculative-config {shlex.quote(json.dumps(NGRAM))} > log.txt 2>&1 &
    """)
    done = command(
        "run",
        "--launch",
        "serve.sh",
        "--python",
        vllm_python,
        "--suite=smoke",
        "--max-tokens",
        32,
        "--json",
        cwd=tmp_path,
    )
    print(done.stderr)
    document = json.loads(done.stdout)
    assert ({result["verdict"] for result in document["results"]}, done.returncode) == ({"identical"}, 0)
    assert (document["setup"]["dtype"], document["setup"]["engine_starts"]) == ("float32", 2)
    assert 0 < document["specs"][0]["accepted"] < document["specs"][0]["drafted"]
    assert "hunter2" not in done.stdout + done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["serve.sh"]
    running = (process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"]))
    assert not any(f"served-from-{tmp_path.name}" in line for line in running)


def test_a_launched_server_that_dies_is_a_crash_with_its_log(vllm_python, tmp_path):
    planted = PlantedFaults(tmp_path)
    line = f"vllm serve {DEFAULT_MODEL} --dtype float32 --max-model-len 512"
    arguments = {"python": vllm_python, "engine": OPTIONS, "env": planted.env, "cases": [case("crash")]}
    (result,) = specparity.run(launch=line, specs=["ngram"], **arguments).results
    assert (result.verdict, "IndexError: planted" in result.message) == ("crash", True)
    assert "planted_faults.py" in result.log


def test_a_launch_that_runs_out_of_memory(vllm_python, tiny_llama):
    line = f"VLLM_CPU_KVCACHE_SPACE=9999 vllm serve {tiny_llama} --dtype float32"
    with pytest.raises(specparity.UsageError, match=r"(?s)out of memory.*last lines"):
        specparity.run(launch=line, specs=["ngram"], python=vllm_python)

import os
from pathlib import Path

import pytest

import specparity
from support.sglang_server import STAND_IN

CASES = [{"prompt": "a b c a b c a b", "max_tokens": 24}]


@pytest.mark.engine
@pytest.mark.long
def test_an_sglang_line_runs_without_the_variable_that_it_unsets(tiny_llama, monkeypatch):
    monkeypatch.setenv("STAND_IN_RELEASE", "inherited")
    line = (
        f"unset STAND_IN_RELEASE; PYTHONPATH={STAND_IN} python -m sglang.launch_server --model {tiny_llama} "
        f"--dtype float32 --speculative-algorithm STANDALONE --speculative-draft-model-path {tiny_llama}"
    )
    report = specparity.run(launch=line, cases=CASES)
    assert (report.setup["backend"], report.setup["engine_version"]) == ("sglang", "1.0.1")
    assert [result.verdict for result in report.results] == ["identical"]


@pytest.mark.llama_cpp
@pytest.mark.skipif("SPECPARITY_TEST_LLAMA_SERVER" not in os.environ, reason="needs llama-server")
def test_a_llama_server_line_runs():
    pytest.importorskip("gguf")
    from specparity.backends.llama_cpp.tiny import write_tiny_model

    write_tiny_model(Path("m.gguf"), "llama")
    server = os.environ["SPECPARITY_TEST_LLAMA_SERVER"]
    line = f"{server} -m m.gguf -md m.gguf --draft-max 3 --draft-p-min 0 -c 1024 -ngl 0 --temp 0.7 --port 1"
    report = specparity.run(launch=line, cases=CASES)
    assert [result.verdict for result in report.results] == ["identical"]
    assert report.setup["settings"]["slot_context"] == 1024

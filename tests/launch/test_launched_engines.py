import os
from pathlib import Path

import pytest

import specparity

CASES = [{"prompt": "a b c a b c a b", "max_tokens": 24}]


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

"""Gates over real releases of real engines."""

import json
import os
import sys
from pathlib import Path

import pytest

from support.commands import python_of, specparity, write_cases
from support.gates import gate, statuses
from support.known_bugs import RECORDS, build_model

pytestmark = [pytest.mark.engine, pytest.mark.long, pytest.mark.timeout(3000)]


def needed(variable):
    if variable not in os.environ:
        pytest.skip(f"needs {variable}")
    return os.environ[variable]


def test_one_overrun_is_fixed_since_4_57_and_the_other_is_known(tmp_path):
    old = python_of(Path(needed("SPECPARITY_TEST_ENGINES"), "engine-4.57"))
    names = ("max-tokens-overrun", "stop-string-overrun")
    build_model(RECORDS[names[0]]["target"], tmp_path / "target")
    write_cases(tmp_path / "cases.jsonl", *({"id": name, **RECORDS[name]["case"]} for name in names))
    (file := tmp_path / "gate.toml").write_text("""
        version = 1
        [engines.transformers]
        models = "./target"
        specs = "ngram:k=3"
        cases = "cases.jsonl"
    """)
    status, document, _ = gate(file, tmp_path / "old", "--python", old)
    assert (status, statuses(document)) == (1, {"max_tokens": "new", "stop_string": "new"})
    identities = {finding["cause"]: finding["identity"] for finding in document["findings"]}

    status, document, said = gate(file, tmp_path / "new", "--baseline", tmp_path / "old")
    assert (status, statuses(document)) == (0, {"max_tokens": "fixed", "stop_string": "known"}), said
    assert {f["cause"]: f["identity"] for f in document["findings"] + document["fixed"]} == identities

    back = (tmp_path / "old", "--baseline", tmp_path / "new")
    status, document, _ = gate(file, tmp_path / "back", *back, command="merge")
    assert (status, statuses(document)) == (1, {"max_tokens": "new", "stop_string": "known"})

    (bundle,) = (finding["bundle"] for finding in document["findings"] if finding["status"] == "new")
    replayed = specparity("replay", bundle, "--python", old, "--python", sys.executable, "--json")
    assert [replay["outcome"] for replay in json.loads(replayed.stdout)["replays"]] == ["fail", "pass"]


@pytest.mark.vllm
@pytest.mark.llama_cpp
def test_one_gate_covers_three_engines(tmp_path):
    vllm, llama = map(json.dumps, map(needed, ("SPECPARITY_TEST_VLLM", "SPECPARITY_TEST_LLAMA_SERVER")))
    (file := tmp_path / "gate.toml").write_text(f"""
        version = 1
        [matrix]
        models = "tiny:llama"
        specs = "ngram"
        max_tokens = 32
        timeout = 1200
        [engines.transformers]
        [engines.vllm]
        python = {vllm}
        [engines.llama-cpp]
        options.llama_server = {llama}
    """)
    status, document, said = gate(file, tmp_path / "out")
    outcomes = {cell["setup"]["backend"]: cell["outcome"] for cell in document["cells"]}
    assert (status, outcomes) == (0, dict.fromkeys(("transformers", "vllm", "llama-cpp"), "pass")), said
    assert all(0 < spec["accepted"] < spec["drafted"] for cell in document["cells"] for spec in cell["specs"])


def test_the_adapters_that_need_a_gpu_work_in_a_gate_on_their_stand_ins(tmp_path):
    tests = Path(__file__).parents[1]
    sections = []
    for backend, folder in {"tensorrt-llm": "trtllm", "exllama": "exllama"}.items():
        path = os.pathsep.join(map(str, [tests / "support" / f"{folder}_stand_in", tests]))
        sections.append(f"[engines.{backend}]\nenv = {{ PYTHONPATH = {json.dumps(path)} }}\n")
    (file := tmp_path / "gate.toml").write_text(
        'version = 1\n[matrix]\nmodels = "tiny:llama"\nspecs = "draft"\nmax_tokens = 16\n'
        + "".join(sections)
        + "options = { spare_tokens = 8 }\n"
    )
    status, document, said = gate(file, tmp_path / "out")
    assert (status, [cell["outcome"] for cell in document["cells"]]) == (0, ["pass"] * 2), said

import json
import os
import shlex

import pytest

from specparity.gate import candidates
from specparity.gate.assessment import assess
from specparity.gate.gate_file import load_gate
from specparity.gate.records import gap_record, make_record
from specparity.gate.scoping import make_scope
from specparity.gate.terminal import render_gate
from specparity.reporting.encoding import as_dict
from support.documents import validate
from support.gates import ENGINE


@pytest.fixture(autouse=True)
def outside_a_pipeline(monkeypatch):
    for name in candidates.PIPELINE_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def rule(tmp_path):
    def rule(*steps, text=ENGINE, baseline=None):
        """For each step a report, a gap's name, or None if it has not run."""
        (tmp_path / "gate.toml").write_text("version = 1\n" + text)
        olds = baseline if isinstance(baseline, list) else [baseline] * bool(baseline)
        for number, old in enumerate(olds):
            (tmp_path / f"{number}.json").write_text(json.dumps(old))
        names = [str(tmp_path / f"{number}.json") for number in range(len(olds))]
        gate = load_gate(str(tmp_path / "gate.toml"))
        scope = make_scope(gate, tmp_path / "out", baselines=names)
        pairs = zip((step for cell in gate.cells for step in cell.steps), steps, strict=True)
        records = {
            step.key: gap_record(step, ran, "why") if isinstance(ran, str) else make_record(step, ran)
            for step, ran in pairs
            if ran
        }
        document = assess(scope, records, tmp_path / "out")
        assert document.outcome.upper() in render_gate(document).plain
        validate(values := as_dict(document))
        return values

    return rule


@pytest.fixture
def llama_gate(tmp_path):
    """A gate on the real llama-server, with a planted fault in one engine of two.

    While the file `hold` exists, the third cell's drafting server writes its pid to `held` and waits.
    """
    if "SPECPARITY_TEST_LLAMA_SERVER" not in os.environ:
        pytest.skip("needs SPECPARITY_TEST_LLAMA_SERVER, the path that scripts/install_llama_cpp.py prints")
    pytest.importorskip("gguf")
    start = f"#!/bin/sh\nhere={shlex.quote(str(tmp_path))}\n"
    start += 'case "$*" in *--spec-type*) echo "$CUDA_VISIBLE_DEVICES" >> "$here/starts";; esac\n'
    end = f'exec {shlex.quote(os.environ["SPECPARITY_TEST_LLAMA_SERVER"])} "$@"\n'
    fault = """
case "$*" in *draft-simple*) if [ -e "$here/hold" ]; then
    rm "$here/hold"; echo $$ > "$here/pid"; mv "$here/pid" "$here/held"; exec sleep 3600
fi;; esac
case "$*" in *--spec-type*) set -- "$@" --rope-freq-base 50;; esac
"""
    (tmp_path / "bin").mkdir()
    for name, middle in (("sound", ""), ("faulty", fault)):
        (tmp_path / "bin" / name).write_text(start + middle + end)
        (tmp_path / "bin" / name).chmod(0o755)
    case = {"prompt": "one two three four " * 3 + "one two", "max_tokens": 24, "ignore_eos": True}
    (tmp_path / "cases.jsonl").write_text(json.dumps({"id": "repeats", **case}))
    (tmp_path / "gate.toml").write_text("""
        version = 1
        [matrix]
        models = ["tiny:llama", "tiny:llama-f16"]
        specs = ["ngram", "draft"]
        cases = "cases.jsonl"
        [engines.sound]
        backend = "llama-cpp"
        options.llama_server = "bin/sound"
        [engines.faulty]
        backend = "llama-cpp"
        options.llama_server = "bin/faulty"
    """)
    return tmp_path / "gate.toml"

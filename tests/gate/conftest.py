import json
import os
import shlex

import pytest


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

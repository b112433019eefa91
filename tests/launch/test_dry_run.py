import json
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from specparity.cli import main

SAMPLES = Path(__file__).parents[1] / "data" / "launch"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
SPEC = """-sc '{"method": "mtp", "num_speculative_tokens": 2}'"""


def dry_run(launch, *more):
    result = CliRunner().invoke(main, ["run", "--launch", launch, "--dry-run", "--json", *more])
    document = json.loads(result.stdout)
    return result, document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", EXPECTED)
def test_files_from_bug_reports(name, encoding, monkeypatch):
    shutil.copytree(SAMPLES / Path(name).parent, Path(name).parent)
    Path(name).write_text(Path(name).read_text(), encoding, newline="\n" if encoding == "utf-8" else "\r\n")
    monkeypatch.setattr(subprocess, "Popen", None)
    expected, (result, document) = EXPECTED[name], dry_run(name)
    assert result.exit_code == expected["exit"]
    for word in expected.get("message_has", ()):
        assert word in document["error"]
    if result.exit_code == 0:
        plain, speculative = json.dumps(document["plain"]), json.dumps(document["speculative"])
        assert all(word in plain and word in speculative for word in expected["plain_has"])
        assert all(word not in plain and word in speculative for word in expected["only_speculative_has"])
        assert len(document["notes"]) <= 4


def test_each_spec_gets_its_command_and_nothing_is_written():
    _, document = dry_run("A=1 vllm serve m --seed 3", "--spec", "mtp:k=1", "--spec", "mtp:k=2", "--out", "o")
    assert document["plain"] == {"command": ["vllm", "serve", "m", "--seed", "3"], "env": {"A": "1"}}
    assert [json.loads(words[-1])["num_speculative_tokens"] for words in document["specs"].values()] == [1, 2]
    assert not Path("o").exists()


@pytest.mark.parametrize(
    "line",
    [
        f"HF_TOKEN=hunter2x vllm serve m --hf-token hunter2y --api-key hunter2z {SPEC}",
        f"""vllm serve m --hf-token=hunter2y --additional-config '{{"secret_key": "hunter2"}}' {SPEC}""",
        f"MY_SETTING=hunter2 vllm serve m --otlp-traces-endpoint https://me:hunter2@127.0.0.1 {SPEC}",
        "LLAMA_API_KEY=hunter2x llama-server -m m -md d --api-key hunter2 -hft hunter2y",
        "sglang serve m --speculative-algo NGRAM --api-key hunter2 --admin-api-key hunter2x",
    ],
)
def test_secrets_are_not_printed(line):
    result, _ = dry_run(line)
    assert result.exit_code == 0
    assert "hunter2" not in result.output


def test_a_speculators_drafter_keeps_the_commands_own_settings():
    drafter = str(SAMPLES / "launch-speculators-model" / "A-head")
    _, document = dry_run(f"vllm serve {drafter} -sc.num_speculative_tokens 5")
    config = json.loads(document["speculative"]["command"][-1])
    assert config == {"method": "eagle3", "model": drafter, "num_speculative_tokens": 5}


def test_a_backend_that_is_not_the_commands_is_refused():
    _, document = dry_run("llama-server -m m -md d", "--backend", "sglang")
    assert "starts llama-server" in document["error"]

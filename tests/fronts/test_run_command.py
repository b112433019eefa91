import json
import re
import shlex
import signal
import subprocess
import venv
from pathlib import Path

import psutil
import pytest

from support.commands import PLANTED, SPECPARITY, python_of, specparity, write_cases
from support.known_bugs import RECORDS, build_model

FINDING = """\
transformers VERSION, model, float32, cpu

ngram:k=3: fail, 3 of 6 drafted tokens accepted (50%)
  overrun      stop  6 tokens, 3/6 drafted tokens accepted, diverges at token 2

overrun in stop with ngram:k=3 (a known bug)
  It runs past the stop string 'pZ': 6 tokens where it must end after 2.
  prompt       abpZ(ab
  both begin   pZ  (2 tokens)
  plain        (ends here)
  speculative  [[(]]pQ[  (#12)
  symptoms     overrun
  where        Stopping: the tokens are right up to where one side ends.
  known bug    transformers-stop-string-overrun: SUMMARY
  workaround   Cut the text at the stop string yourself, or stop on token ids.
  upstream     https://github.com/huggingface/transformers/issues/48039
  bundle       BUNDLE
  rerun        COMMAND
  The bundle holds your own prompts and their outputs. Read it before sharing.
  Left out of the bundle as secret: SOME_TOKEN.

COVERAGE
Every finding is a known engine bug. To let those pass, add --allow-known-bugs.
FAIL: 1 finding (1 known). Outputs: 1 ending too late.
"""


@pytest.mark.engine
def test_a_finding_is_shown_saved_and_reproduced_by_its_command(tmp_path):
    build_model(RECORDS["stop-string-overrun"]["target"], tmp_path / "model")
    case = {"id": "stop", "prompt": "abpZ(ab", "max_tokens": 6, "stop": ["pZ"]}
    write_cases(tmp_path / "my cases.jsonl", case)
    arguments = ["--model", "model", "--spec", "ngram:k=3", "--cases", "my cases.jsonl", "--out", "out"]
    first = specparity("run", *arguments, "--env", "SOME_TOKEN=hunter2", "--json", cwd=tmp_path)

    document = json.loads(first.stdout)
    assert (first.returncode, document["schema"], document["outcome"]) == (1, 1, "fail")
    assert document == json.loads((tmp_path / "out" / "report.json").read_text())
    assert "[1/1] ngram:k=3 stop: overrun" in first.stderr
    assert "hunter2" not in first.stdout + first.stderr
    (result,), (finding,) = document["results"], document["findings"]
    expected = {
        "case": "stop",
        "spec": "ngram:k=3",
        "symptoms": ["overrun"],
        "first_divergence": 2,
        "regret": None,
    }
    assert expected.items() <= result.items()
    assert {"token_ids": [84, 62], "text": "pZ"}.items() <= result["plain"].items()
    assert {"kind": "overrun", "case": case}.items() <= finding.items()
    assert Path(finding["bundle"], "repro.py").is_file()

    again = subprocess.run(shlex.split(finding["command"]), capture_output=True, text=True, cwd=tmp_path)
    shown = re.sub(r"(?<=  bundle       ).*", "BUNDLE", again.stdout.replace(finding["command"], "COMMAND"))
    shown = shown.replace(finding["known_bug"]["summary"], "SUMMARY")
    shown = re.sub(r"(Tested: .*\n)?Not tested:\n(  .*\n)+", "COVERAGE\n", shown)
    assert (again.returncode, shown.replace(document["setup"]["engine_version"], "VERSION")) == (1, FINDING)


def assert_usage_error(done, message):
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert message in json.loads(done.stdout)["error"]


@pytest.mark.engine
def test_a_wrong_model_name():
    done = specparity("run", "--model", "nobody/nothing", "--env", "HF_HUB_OFFLINE=1", "--json")
    assert_usage_error(done, "'nobody/nothing' is not a folder")


@pytest.mark.engine
def test_a_prompt_longer_than_the_context(tiny_llama, tmp_path):
    cases = write_cases(tmp_path / "c.jsonl", {"prompt": "a"}, {"id": "long", "prompt": "#" * 2000})
    done = specparity("run", "--model", tiny_llama, "--cases", cases, "--json")
    assert_usage_error(done, "c.jsonl:2: case 'long': The prompt is too long")


@pytest.mark.parametrize("model", ["gpt2", "tiny:llama"])
def test_a_missing_engine(tmp_path, model):
    venv.create(tmp_path)
    done = specparity("run", "--model", model, "--python", python_of(tmp_path), "--json")
    assert_usage_error(done, "has no transformers")


def test_a_misspelt_flag():
    assert_usage_error(specparity("run", "--json", "--modle", "x"), "--modle")


def test_a_malformed_case_line(tmp_path):
    (tmp_path / "c.jsonl").write_text('{"prompt": "a"}\n{"prompt": \n')
    assert_usage_error(specparity("run", "--cases", tmp_path / "c.jsonl", "--json"), "c.jsonl:2: ")


@pytest.mark.engine
@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_results_and_leaves_no_worker(tiny_llama, tmp_path, interrupt):
    done, hangs = {"id": "done", "prompt": "x" * 20}, {"id": "hangs", "prompt_ids": [70, 71, 72]}
    cases = write_cases(tmp_path / "c.jsonl", done, hangs)
    arguments = ["--model", tiny_llama, "--cases", cases, "--env", f"PYTHONPATH={PLANTED['PYTHONPATH']}"]
    with subprocess.Popen(
        [*SPECPARITY, "run", *arguments, "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any(line.startswith("[1/2]") for line in process.stderr)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(interrupt)
        try:
            stdout, stderr = process.communicate(timeout=60)
        finally:
            process.kill()

    document = json.loads(stdout)
    assert (process.returncode, document["outcome"]) == (3, "inconclusive")
    assert [result["case"] for result in document["results"]] == ["done"]
    assert "Traceback" not in stderr
    assert len(children) >= 2
    # A forked worker's parent is reaped by init, which may take a moment or never do it.
    _, unreaped = psutil.wait_procs(children, timeout=5)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in unreaped)


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["diff", __file__, __file__]])
def test_quick_commands_import_nothing_heavy(arguments):
    python, *module = SPECPARITY
    done = subprocess.run([python, "-X", "importtime", *module, *arguments], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "click" in imported) == (0, True)
    assert not imported & {"torch", "transformers", "scipy", "numpy", "tokenizers", "yaml", "pytest", "httpx"}

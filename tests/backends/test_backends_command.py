import json
import os
import re
import sys

import pytest
from click.testing import CliRunner

from specparity.backends.registry import BUILT_IN, find_backend
from specparity.cli import main
from support.commands import CHECKOUT, specparity
from support.trtllm import STAND_IN

EXAMPLE = CHECKOUT / "examples" / "toy_backend"


def install(folder, name, entry_points=""):
    """The record that pip would leave."""
    record = folder / f"{name}-4.2.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {name}\nVersion: 4.2\n")
    (record / "entry_points.txt").write_text(f"[specparity.backends]\n{entry_points}\n")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    declared = (EXAMPLE / "pyproject.toml").read_text().partition('."specparity.backends"]')[2]
    install(tmp_path, "specparity_toy", declared.replace('"', ""))
    for folder in (tmp_path, EXAMPLE):
        monkeypatch.syspath_prepend(folder)


def invoke(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    return result.exit_code, result.output


def document(output):
    return json.loads(output.strip().splitlines()[-1])


def test_it_lists_what_another_environment_has(tmp_path, monkeypatch):
    install(tmp_path, "tensorrt_llm", "broken = no_such_module:Backend")
    monkeypatch.syspath_prepend(tmp_path)
    path = os.pathsep.join([STAND_IN, str(tmp_path)])
    status, output = invoke("backends", "--json", "--python", sys.executable, "--env", f"PYTHONPATH={path}")
    entries = {entry["name"]: entry for entry in document(output)["backends"]}
    assert (status, list(entries)) == (0, [*BUILT_IN, "broken"])
    assert (entries["tensorrt-llm"]["installed"], entries["tensorrt-llm"]["version"]) == (True, "4.2")
    assert (entries["sglang"]["installed"], entries["sglang"]["version"]) == (False, None)
    assert "no_such_module" in entries["broken"]["error"]
    assert re.search(r"tensorrt-llm +tensorrt_llm 4\.2 +no +ngram, draft, eagle3, mtp", output)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--python", "nowhere"], "no such interpreter"),
        (["--model", "m"], "--check"),
        (["--out", "o"], "--check"),
        (["--backend", "vlm"], "Did you mean 'vllm'"),
        (["--check", "--spec-url", "http://127.0.0.1:9"], "--plain-url"),
    ],
)
def test_bad_usage_is_explained(arguments, words):
    status, output = invoke("backends", *arguments)
    assert (status, words in output) == (2, True)


def test_the_table_in_the_docs_agrees():
    table = (CHECKOUT / "docs" / "backends.md").read_text(encoding="utf-8").partition("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in table.splitlines() if line.startswith("| [`")]
    documented = {
        re.findall("`(.+?)`", name)[0]: (
            tuple(re.findall("`(.+?)`", methods)),
            proven.split()[0].strip(":,."),
        )
        for name, methods, _, proven, _ in rows
    }
    adapters = {name: find_backend(name) for name in BUILT_IN}
    assert documented == {
        name: (each.methods, "yes" if each.proven else "no") for name, each in adapters.items()
    }


@pytest.mark.usefixtures("toy")
def test_the_example_conforms_and_passes():
    assert sum(len(file.read_text().splitlines()) for file in EXAMPLE.rglob("*.py")) < 100
    status, output = invoke("backends", "--check", "--backend", "toy", "--json")
    assert (status, document(output)["problems"]) == (0, [])
    status, output = invoke("run", "--backend", "toy", "--json")
    assert (status, document(output)["outcome"]) == (0, "pass")
    assert "does not take. The toy takes no options" in " ".join(document(output)["notes"])


@pytest.mark.usefixtures("toy")
def test_a_check_that_cannot_start_says_nothing_of_the_adapter(tmp_path):
    status, output = invoke("backends", "--check", "--backend", "toy", "--spec", "mtp", "--out", tmp_path)
    assert (status, "no method 'mtp'" in output) == (2, True)
    record = json.loads((tmp_path / "backend-check.json").read_text())
    last = record["runs"]["mtp"]["steps"][-1]
    assert (record["outcome"], last["name"], last["side"], last["outcome"]) == (
        "error", "start", "speculative", "fail",
    )  # fmt: skip


def test_a_check_names_what_an_adapter_gets_wrong(tmp_path):
    (tmp_path / "reversed_toy.py").write_text(
        "from specparity_toy import ToyBackend\n\n"
        "class Reversed(ToyBackend):\n"
        "    def generate(self, requests):\n"
        "        print('logging in as', __import__('os').environ['HF_TOKEN'], flush=True)\n"
        "        return super().generate(requests)[::-1]\n"
    )
    install(tmp_path, "reversed_toy", "reversed = reversed_toy:Reversed")
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, EXAMPLE)))}
    more = ("--out", tmp_path, "--env", "HF_TOKEN=open-sesame")
    done = specparity("backends", "--check", "--backend", "reversed", *more, env=env)
    assert (done.returncode, "answers_in_order" in done.stdout) == (1, True)

    written = (tmp_path / "backend-check.json").read_text()
    record = json.loads(written)
    (run,) = record["runs"].values()
    (failed,) = [step for step in run["steps"] if step["outcome"] != "pass"]
    assert (failed["name"], "logging in as" in failed["log"]) == ("answers_in_order", True)
    assert ("sesame" in written, run["noise"]["outputs"]) == (False, 4)
    assert record["machine"]["python"] == sys.version.split()[0]

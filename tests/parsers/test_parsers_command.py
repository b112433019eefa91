import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import specparity
from specparity.cli import main
from specparity.known_bugs import matching
from specparity.known_bugs.listing import ListedBug, Match
from support.commands import CHECKOUT

HERMES = ("--tool-call-parser", "hermes", "--examples", "1")


@pytest.fixture(autouse=True)
def plant(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "tests/support/parsers_stand_in"))
    return lambda fault: monkeypatch.setenv("STAND_IN_FAULT", fault)


def invoke(*arguments):
    done = CliRunner().invoke(main, [*map(str, arguments), "--json"])
    return done.exit_code, json.loads(done.stdout), done.stderr


def outcomes(report):
    return {result["case"]: result["outcome"] for result in report["results"]}


def script_status(bundle, *options):
    return subprocess.run([sys.executable, *options, "repro.py"], cwd=bundle, capture_output=True).returncode


def test_sound_parsers_pass_and_one_without_a_transcript_is_listed_apart(plant):
    plant("whitespace")

    status, report, shown = invoke("parsers", "--examples", 2)

    assert status == 0
    assert outcomes(report) == {
        "tool/brand_new": "skipped",
        "tool/hermes": "pass",
        "reasoning/qwen3": "pass",
        "tool/hermes+reasoning/qwen3": "pass",
    }
    assert "Not passed: not tested (1)\n  tool/brand_new" in shown
    assert "some change the whitespace" in shown


def test_a_fault_is_shrunk_and_its_bundle_tells_whether_it_is_still_there(plant, tmp_path):
    plant("drops_text")

    status, report, _ = invoke("parsers", "--examples", 2, "--out", tmp_path)

    (finding,) = report["findings"]
    assert (status, finding["cause"]) == (1, "tool/hermes: content")
    assert finding["needs"] == ['[".\\n", "<tool_call>"] in one step']
    assert json.loads((tmp_path / "report.json").read_text())["findings"] == report["findings"]
    bundle = Path(finding["bundle"])
    archive = shutil.make_archive(tmp_path / "sent", "zip", bundle)
    assert "import specparity" not in (text := (bundle / "repro.py").read_text(encoding="utf-8"))
    assert "from specparity" not in text
    for fault, of_script, of_replay in [
        ("drops_text", 1, 1),
        ("", 0, 0),
        ("no_calls", 2, 3),
        ("unloadable", 2, 2),
    ]:
        plant(fault)
        assert (script_status(bundle), invoke("replay", archive)[0]) == (of_script, of_replay)
    assert script_status(bundle, "-I", "-S") == 2


def test_a_bundle_whose_steps_do_not_add_up_is_refused(plant):
    plant("drops_text")
    manifest = Path(invoke("parsers", *HERMES)[1]["findings"][0]["bundle"], "manifest.json")
    values = json.loads(manifest.read_text())
    values["transcript"]["cut"].append(1)
    manifest.write_text(json.dumps(values))

    status, answer, _ = invoke("replay", manifest.parent)

    assert status == 2
    assert "do not add up" in answer["error"]


def test_an_exception_is_a_fault_and_its_words_stay_text(plant):
    plant("raises")

    status, report, shown = invoke("parsers", *HERMES)

    (finding,) = report["findings"]
    issue = Path(finding["bundle"], "issue.md").read_text(encoding="utf-8")
    assert (status, finding["cause"]) == (1, "tool/hermes: error")
    assert "\x1b" not in shown + issue
    assert "````text" in issue


@pytest.mark.parametrize(
    ("fault", "arguments", "said"),
    [
        ("no_calls", HERMES, "wrong a token at a time too"),
        ("dies", HERMES, "It gave no reply"),
        ("", ("--tool-call-parser", "brand_new"), "no transcript"),
        ("unloadable", (), "Only 0 of 4 could be tested"),
    ],
)
def test_what_was_not_shown_right_does_not_pass(plant, fault, arguments, said):
    plant(fault)

    status, report, shown = invoke("parsers", *arguments)

    assert (status, report["findings"]) == (3, [])
    assert said in shown


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--tool-call-parser", "hermez"), "Did you mean 'hermes'?"),
        (("--backend", "reference"), "vllm and sglang"),
        (("--backend", "sglang"), "has no sglang"),
    ],
)
def test_bad_usage(arguments, said):
    status, answer, _ = invoke("parsers", *arguments)

    assert status == 2
    assert said in answer["error"]


def test_a_known_bug_is_allowed_only_in_its_parser_part_and_version(plant, monkeypatch):
    match = Match(failures=("bad_response/content",), parsers=("tool/hermes",))
    bug = ListedBug(
        id="a", engine="vllm", versions=("0.0.1",), summary="", workaround="", examples=(), match=match
    )
    monkeypatch.setattr(matching, "listed_bugs", lambda: [bug])

    def outcome(fault, **options):
        plant(fault)
        return specparity.parsers(tool_parsers=["hermes"], examples=1, **options).outcome

    assert outcome("drops_text") == "fail"
    assert outcome("drops_text", allow_known_bugs=True) == "pass"
    assert outcome("raises", allow_known_bugs=True) == "fail"
    monkeypatch.setenv("STAND_IN_VERSION", "0.0.2")
    assert outcome("drops_text", allow_known_bugs=True) == "fail"


def test_a_gate_knows_a_fault_from_its_baseline_and_sees_it_fixed(plant, tmp_path):
    gate = tmp_path / "gate.toml"
    gate.write_text("version = 1\n[engines.vllm]\nsuites = []\nparsers = true\n")

    def run(name, *more):
        status, report, _ = invoke("gate", gate, "--out", tmp_path / name, *more)
        return status, [f["status"] for f in report["findings"]], [f["cause"] for f in report["fixed"]]

    plant("drops_text")
    assert run("first") == (1, ["new"], [])
    assert run("second", "--baseline", tmp_path / "first") == (0, ["known"], [])
    plant("")
    assert run("third", "--baseline", tmp_path / "first") == (0, [], ["tool/hermes: content"])

    gate.write_text(
        'version = 1\nbundles = "first/bundles"\n[engines.vllm]\nsuites = []\ntool_parsers = ["hermes"]\n'
    )
    assert run("fourth") == (0, [], [])
    plant("drops_text")
    assert run("fifth") == (1, ["new", "new"], [])


def test_pytest_fails_on_a_fault(plant, tmp_path):
    plant("drops_text")
    (tmp_path / "test_ours.py").write_text(
        "def test_tools(check_parsers):\n    check_parsers(tool_parsers=['hermes'], examples=1)\n"
        "def test_reasoning(check_parsers):\n    check_parsers(reasoning_parsers=['qwen3'], examples=1)\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "specparity.pytest_plugin"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "1 failed, 1 passed" in done.stdout
    assert "the content is wrong" in done.stdout

"""Real bugs of transformers, by themselves and beside planted ones, through each front."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import specparity
from specparity.cli import main
from support.commands import PLANTED

pytestmark = [pytest.mark.engine, pytest.mark.xdist_group("allowing")]

SPEC, CRASH, GUIDANCE = (
    "draft:error_rate=0.2",
    "transformers-stop-string-crash",
    "transformers-guidance-scale",
)
RAISES, WRONG_TOKEN = 1, 4


def case(name, length=20, **more):
    return {
        "id": name,
        "prompt_ids": list(range(70, 70 + length)),
        "max_tokens": 12,
        "ignore_eos": True,
    } | more


KNOWN = [case("stop", stop=["zz"]), case("guidance", options={"guidance_scale": 3.0})]
HEALTHY = [case(f"healthy-{n}", 21 + n) for n in range(3)]


def findings(report):
    return {f.case.id: (f.known_bug and f.known_bug.id, f.allowed, len(f.results)) for f in report.findings}


@pytest.fixture
def options(tiny_llama, tmp_path):
    (tmp_path / "cases.json").write_text(json.dumps([*HEALTHY, *KNOWN]))
    return ["--model", tiny_llama, "--spec", SPEC, "--cases", str(tmp_path / "cases.json")]


@pytest.mark.parametrize("allow", [False, True])
def test_a_known_bug_is_labelled_in_every_format_and_fails_unless_allowed(options, allow, tmp_path):
    out = tmp_path / "out"
    done = CliRunner().invoke(main, ["run", *options, "--out", str(out), *["--allow-known-bugs"][:allow]])
    assert done.exit_code == (0 if allow else 1), done.output
    found = json.loads((out / "report.json").read_text())["findings"]
    assert {f["known_bug"]["id"]: f["allowed"] for f in found} == {CRASH: allow, GUIDANCE: allow}
    (junit,) = out.glob("*.xml")
    for text in (
        done.stdout,
        *(path.read_text() for path in (out / "report.md", out / "report.html", junit)),
    ):
        assert CRASH in text.replace("\\", "")
    totals = ElementTree.parse(junit).getroot().attrib
    assert (totals["failures"], totals["skipped"]) == (("0", "2") if allow else ("2", "0"))


def test_planted_faults_beside_known_bugs_and_in_their_place_are_new(tiny_llama):
    planted = [case("another crash", RAISES, stop=["zz"]), case("another wrong token", WRONG_TOKEN)]
    report = specparity.run(
        model=tiny_llama, specs=[SPEC], cases=[*HEALTHY, *KNOWN, *planted], env=PLANTED, allow_known_bugs=True
    )
    assert report.outcome == "fail"
    assert findings(report) == {
        "stop": (CRASH, True, 1),
        "guidance": (GUIDANCE, True, 1),
        "another crash": (None, False, 1),
        "another wrong token": (None, False, 1),
    }


def test_a_run_that_known_bugs_have_left_too_little_of_is_no_pass(tiny_llama):
    report = specparity.run(model=tiny_llama, specs=[SPEC], cases=[HEALTHY[0], *KNOWN], allow_known_bugs=True)
    assert (report.exit_code, "Known bugs struck 2 of 3 cases" in str(report)) == (3, True)


@pytest.mark.long
@pytest.mark.parametrize(("allow", "summary"), [(True, "3 passed, 2 xfailed"), (False, "2 failed, 3 passed")])
def test_under_pytest(options, allow, summary, tmp_path):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "specparity.pytest_plugin",
        "-rx",
        "--backend",
        "transformers",
        *options,
    ]
    command += ["--allow-known-bugs"][:allow]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (summary in done.stdout, CRASH in done.stdout, done.returncode) == (True, True, int(not allow))


@pytest.mark.long
def test_in_a_gate(options, tiny_llama, tmp_path):
    file, out = tmp_path / "gate.toml", str(tmp_path / "out")
    file.write_text(
        f"version = 1\n[matrix]\nmodels = [{json.dumps(tiny_llama)}]\nspecs = ['{SPEC}']\n"
        "cases = ['cases.json']\n[engines.transformers]\n"
    )
    done = CliRunner().invoke(main, ["gate", str(file), "--out", out])
    assert (done.exit_code, CRASH in done.stdout) == (1, True)
    again = ["merge", str(file), out, "--out", str(tmp_path / "merged"), "--json"]
    done = CliRunner().invoke(main, [*again, "--allow-known-bugs"])
    assert (done.exit_code, [f["status"] for f in json.loads(done.stdout)["findings"]]) == (0, ["waived"] * 2)
    file.write_text("allow_known_bugs = true\n" + file.read_text())
    (tmp_path / "cases.json").write_text(json.dumps([HEALTHY[0], *KNOWN]))
    done = CliRunner().invoke(main, ["gate", str(file), "--out", out])
    assert (done.exit_code, "Known bugs struck 2 of 3" in done.stdout) == (3, True)


@pytest.mark.long
def test_shrinking_keeps_a_known_bug_known(tiny_llama):
    report = specparity.shrink(
        model=tiny_llama, specs=[SPEC], cases=[*HEALTHY, *KNOWN], allow_known_bugs=True
    )
    assert report.outcome == "pass"
    assert {(f.known_bug.id, f.allowed) for f in report.findings} == {(CRASH, True), (GUIDANCE, True)}
    assert "nothing to shrink" not in str(report)

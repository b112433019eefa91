"""What each command really writes, on the reference decoder with a planted fault."""

import json
import signal

import pytest
from click.testing import CliRunner

from specparity.cli import main
from support.commands import write_cases
from support.documents import junit_outcomes, validate

SPEC = "draft:error_rate=0.3,fault=first-always-accepted"
ENGINE = ["--backend", "reference", "--model", "tiny:llama", "--spec", SPEC]
GATE = f"""\
version = 1
[engines.reference]
models = ["tiny:llama"]
specs = ["{SPEC}"]
suites = []
cases = ["CASES"]
"""

pytestmark = pytest.mark.engine


@pytest.fixture
def cases(tmp_path):
    case = {"id": "it", "prompt_ids": [70, 71, 72], "max_tokens": 32, "ignore_eos": True}
    return write_cases(tmp_path / "cases.jsonl", case)


@pytest.fixture(autouse=True)
def _own_signals(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: signal.SIG_DFL)


def saved(folder, *arguments):
    """In this process, so that the engine is imported once for all tests."""
    done = CliRunner().invoke(main, [*map(str, arguments), "--out", str(folder)])
    assert done.exit_code in (0, 1), done.output
    document = json.loads((folder / "report.json").read_text())
    validate(document)
    assert ("failure" in junit_outcomes(folder).values()) == (done.exit_code == 1)
    for finding in document["findings"]:
        assert finding["kind"] in (folder / "report.md").read_text(encoding="utf-8")
        assert "data-result=" in (folder / "report.html").read_text(encoding="utf-8")
    return document


def test_run(cases, tmp_path):
    (result,) = saved(tmp_path, "run", *ENGINE, "--cases", cases)["results"]
    side, wrong = result["speculative"], result["first_wrong"]
    assert len(side["pieces"]) == len(side["regrets"]) == len(side["token_ids"])
    assert side["regrets"][wrong] == pytest.approx(result["regret"], rel=1e-3)
    assert max(side["regrets"][:wrong], default=0) <= result["tolerance"] < result["regret"]


@pytest.mark.long
def test_fuzz(tmp_path):
    assert saved(tmp_path, "fuzz", *ENGINE, "--budget", 10, "--seed", 1)["search"]["seed"] == 1


@pytest.mark.long
def test_shrink(cases, tmp_path):
    document = saved(tmp_path, "shrink", *ENGINE, "--cases", cases, "--budget", 10)
    assert document["findings"][0]["kind"] == "wrong_token"


@pytest.mark.long
def test_gate_alone_and_against_itself(cases, tmp_path):
    gate = tmp_path / "gate.toml"
    gate.write_text(GATE.replace("CASES", cases.name))
    assert saved(tmp_path / "first", "gate", gate)["findings"][0]["status"] == "new"
    CliRunner().invoke(
        main, ["gate", str(gate), "--baseline", str(tmp_path / "first"), "--out", str(tmp_path)]
    )
    document = json.loads((tmp_path / "report.json").read_text())
    validate(document)
    assert (document["findings"][0]["status"], junit_outcomes(tmp_path)["it"]) == ("known", "skipped")
    assert 'rect class="baseline"' in (tmp_path / "report.html").read_text(encoding="utf-8")

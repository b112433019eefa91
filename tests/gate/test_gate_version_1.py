"""The reports and journals that 0.1.0 wrote, for one gate with a sound spec and a faulty one."""

import json
import shutil
from pathlib import Path

import pytest

from specparity.gate.baseline import load_baseline
from specparity.gate.journal import Journal
from specparity.reporting.encoding import as_dict
from support.documents import typed, validate
from support.gates import gate, statuses

DATA = Path(__file__).with_name("version_1")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA, tmp_path / "copy"))


def holds(now, then):
    """Whether all of `then` is in `now`, which may have further keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


@pytest.mark.parametrize("name", ["gate-report.json", "run-report.json"])
def test_a_report_opens_whole_and_is_a_baseline(name):
    stored = json.loads(Path(name).read_text())
    validate(stored)
    assert holds(as_dict(typed(stored)), stored)
    assert [len(past.results) for cell in load_baseline(Path(name)) for past in cell.specs.values()] == [4, 4]
    status, document, said = gate("gate.toml", "out", "finished", "--baseline", name, command="merge")
    comparisons = [spec["comparison"]["outcome"] for spec in document["cells"][0]["specs"]]
    assert (status, statuses(document), comparisons) == (0, {"wrong_token": "known"}, ["pass"] * 2), said
    assert document["findings"][0]["identity"] == "5fa2b690fc0c"


def test_an_unfinished_journal_keeps_its_results_and_its_baseline():
    assert Journal(Path("unfinished")).state.baseline == "gate"
    status, document, _ = gate(
        "gate.toml", "out", "unfinished", "--baseline", "gate-report.json", command="merge"
    )
    outcomes = [spec["outcome"] for spec in document["cells"][0]["specs"]]
    assert (status, outcomes, len(document["results"])) == (3, ["pass", "inconclusive"], 4)

"""Files of the kinds that people post in bug reports, with the right values in expected.json."""

import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from specparity.cli import main

FOLDER = Path(__file__).parents[1] / "data" / "pasted"
ENTRIES = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ENTRIES)
def test_a_pasted_file(name, monkeypatch):
    monkeypatch.chdir(FOLDER)
    _, *arguments = shlex.split(ENTRIES[name]["command"])
    expected = dict(ENTRIES[name]["expected"])
    shown, result = (CliRunner().invoke(main, arguments + more) for more in ([], ["--json"]))
    status, document = expected.pop("exit"), json.loads(result.stdout.splitlines()[-1])
    assert result.exit_code in (status if isinstance(status, list) else [status])
    assert "read " in shown.output.lower()
    assert "Warning" not in shown.output
    if "finding" in expected:
        assert [finding["kind"] for finding in document["findings"]] == [expected["finding"]]
        return
    expected.pop("stderr", None)
    (found,) = document["runs"] if "runs" in document else document["results"][:1]
    for key, value in expected.items():
        assert found[key] == (value if key == "symptoms" else pytest.approx(value, rel=0.006)), key

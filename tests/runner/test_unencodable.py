"""A prompt that the tokenizer cannot encode costs the run that one case."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import specparity
from specparity.cli import main
from support.known_bugs import RECORDS, build_model

pytestmark = [pytest.mark.engine, pytest.mark.xdist_group("unencodable")]
JAPANESE = {"id": "japanese", "prompt": "日本語"}
ENGLISH = {"id": "english", "prompt": "one two one two one"}


@pytest.fixture(scope="module")
def ascii_only(tmp_path_factory):
    folder = build_model(RECORDS["control-llama"]["target"], tmp_path_factory.mktemp("ascii") / "model")
    return {"model": folder, "specs": ["draft:error_rate=0.2"], "max_tokens": 6}


def test_a_built_in_case_is_skipped_and_the_rest_pass(ascii_only):
    report = specparity.run(**ascii_only, suites=["scripts"])
    outcomes = {result.case.id: result.outcome for result in report.results}
    assert (report.outcome, outcomes["scripts/japanese"]) == ("pass", "skipped")
    assert any("cannot encode: " in note and "scripts/japanese" in note for note in report.notes)


def test_a_users_case_has_not_passed(ascii_only):
    report = specparity.run(**ascii_only, cases=[JAPANESE, ENGLISH])
    assert {result.case.id: result.outcome for result in report.results} == {
        "english": "pass",
        "japanese": "inconclusive",
    }
    assert report.exit_code == 3


def test_with_no_other_case_it_is_an_error(ascii_only):
    with pytest.raises(specparity.UsageError, match=r"'japanese'.*gives no tokens"):
        specparity.run(**ascii_only, cases=[JAPANESE])


@pytest.mark.long
@pytest.mark.parametrize("command", [["shrink"], ["compare", "--against", "spec=draft:error_rate=0.2,k=3"]])
def test_other_commands_skip_it_too(ascii_only, command, tmp_path):
    (tmp_path / "cases.json").write_text(json.dumps([JAPANESE, ENGLISH]))
    options = ["--model", ascii_only["model"], "--spec", *ascii_only["specs"], "--max-tokens", "4"]
    options += ["--temperature", "0"] if "compare" in command else []
    done = CliRunner().invoke(main, [*command, *options, "--cases", str(tmp_path / "cases.json")])
    assert (done.exit_code, "cannot encode: japanese" in done.stdout) == (3, True)


def test_a_tokenizer_that_raises_and_a_template_that_rejects_our_chats(tmp_path):
    folder = Path(build_model(RECORDS["control-llama"]["target"], tmp_path / "model"))
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["unk_token"] = "<not in the vocabulary>"
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text("{{ raise_exception('roles must alternate') }}")
    report = specparity.run(model=folder, suites=["chat"], cases=[JAPANESE], max_tokens=1)
    verdicts = {result.case.id: result.verdict for result in report.results}
    assert verdicts.pop("japanese") == "no_baseline"
    assert "identical" in verdicts.values()

"""Whole gates, as a user runs them, on stand-in servers."""

import itertools
import json
import signal
from pathlib import Path

import pytest

from support.commands import specparity, write_cases
from support.documents import junit_outcomes
from support.drafting_server import DraftingServer
from support.gates import gate, start_gate, statuses, wait_until
from support.text_server import TextServer

CASES = [{"id": f"c{n}", "prompt": f"prompt {n}", "wave": n} for n in range(24)]


@pytest.fixture
def drafting(tmp_path, monkeypatch):
    """The speculative server of gate.toml, in the present folder."""
    monkeypatch.chdir(tmp_path)
    write_cases(tmp_path / "cases.jsonl", *CASES)
    plain, drafting = TextServer(), DraftingServer({0: 0.8})
    (tmp_path / "gate.toml").write_text(f"""
        version = 1
        [engines.served]
        plain_url = "{plain.url}"
        spec_url = "{drafting.url}"
        cases = "cases.jsonl"
    """)
    yield drafting
    plain.close()
    drafting.close()


def crash(handler):
    handler.fail(500, "IndexError")


def saved(folder):
    return json.loads((folder / "report.json").read_text())


def test_a_drop_in_acceptance_fails_though_a_case_was_added_and_the_file_renamed(drafting, tmp_path):
    first, _, said = gate("gate.toml", "old")
    drafting.keep[0] = 0.3
    write_cases(tmp_path / "more.jsonl", *({"prompt": f"prompt {n}", "wave": n} for n in range(25)))
    (tmp_path / "gate.toml").write_text(
        (tmp_path / "gate.toml").read_text().replace("cases.jsonl", "more.jsonl")
    )
    second, document, _ = gate("gate.toml", "new", "--baseline", "old")
    assert (first, second, statuses(document)) == (0, 1, {"acceptance_drop": "new"}), said
    assert (saved(tmp_path / "new"), junit_outcomes(tmp_path / "new")["acceptance_drop"]) == (
        document,
        "failure",
    )


@pytest.mark.long
def test_a_known_crash_is_new_in_another_case_and_a_gap_if_that_does_not_recur(drafting, tmp_path):
    (tmp_path / "gate.toml").write_text("allow = ['acceptance']" + (tmp_path / "gate.toml").read_text())
    drafting.faults["prompt 0"] = crash
    gate("gate.toml", "old")
    drafting.faults["prompt 5"] = crash
    status, document, said = gate("gate.toml", "new", "--baseline", "old")
    assert (status, document["findings"][0]["spread"], "16 of 16" in said) == (1, ["c5"], True), said
    (finding,) = document["findings"]
    bundled = Path(finding["bundle"], "cases.jsonl").read_text()
    assert (finding["cases"], "prompt 5" in bundled, "prompt 0" in bundled) == (["c5", "c0"], True, False)
    tries = itertools.count()
    drafting.faults["prompt 5"] = lambda handler: crash(handler) if next(tries) < 2 else handler.answer()
    status, document, said = gate("gate.toml", "new", "--baseline", "old")
    assert (status, document["findings"][0]["spread"]) == (3, ["c5"]), said


def test_no_pass_outlasts_an_error_and_no_baseline_is_lost(drafting, tmp_path):
    out = tmp_path / "out"
    assert gate("gate.toml", out)[0] == 0
    passed = saved(out)
    assert (gate("gate.toml", out, "--baseline", out)[0], saved(out)) == (2, passed)
    assert specparity("merge", "gate.toml", "nowhere", "--out", out).returncode == 2
    assert (saved(out)["outcome"], junit_outcomes(out)) == ("inconclusive", {"outcome": "error"})
    assert [saved(kept) for kept in out.glob("earlier/*")] == [passed]
    assert gate("gate.toml", out, out, command="merge")[0] == 0
    assert (gate("missing.toml", out)[0], saved(out)["outcome"]) == (2, "inconclusive")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_failure_is_on_disk_before_its_step_ends_and_is_not_resumed(drafting, tmp_path, number):
    drafting.faults |= {"prompt 0": crash, "prompt 20": lambda handler: handler.server.closing.wait()}
    process = start_gate("gate.toml", out := tmp_path / "out")
    wait_until(lambda: "prompt 20" in drafting.prompts and saved(out)["findings"], process)
    process.send_signal(number)
    process.communicate()
    assert (saved(out)["outcome"], process.returncode) == ("fail", 1 if number == signal.SIGHUP else -number)
    drafting.faults.clear()
    assert gate("gate.toml", out)[0] == 0
    assert [saved(kept)["outcome"] for kept in out.glob("earlier/*")] == ["fail"]


def test_a_gate_that_exited_2_does_not_resume_from_a_server(drafting, tmp_path):
    with (tmp_path / "gate.toml").open("a") as file:
        file.write("[engines.reference]\nmodels = 'tiny:no-such-model'\nsuites = 'smoke'\n")
    assert gate("gate.toml", "out")[0] == 2
    drafting.faults["prompt 3"] = crash
    assert gate("gate.toml", "out")[0] == 1


@pytest.mark.parametrize("mistake", [("--baseline", "nowhere"), ("--no-such-option",)])
def test_a_merge_takes_nothing_from_a_folder_whose_last_gate_exited_2(drafting, mistake):
    assert gate("gate.toml", "shard")[0] == 0
    assert specparity("gate", "gate.toml", "--out", "shard", *mistake).returncode == 2
    status, document, _ = gate("gate.toml", "merged", "shard", command="merge")
    assert (status, document["cells"][0]["specs"][0]["gaps"][0]["what"]) == (3, "unfinished")


def test_no_secret_is_written(drafting, tmp_path):
    write_cases(
        tmp_path / "cases.jsonl", *CASES, {"prompt": "p", "options": {"user": "u", "api_key": "swordfish"}}
    )
    with (tmp_path / "gate.toml").open("a") as file:
        file.write("env.REDIS_PASS = 'open-sesame'\n")
    drafting.faults["prompt 0"] = lambda handler: handler.fail(500, "cannot log in with open-sesame")
    status, _, said = gate("gate.toml", "out")
    written = "".join(path.read_text() for path in tmp_path.glob("out/**/*") if path.is_file())
    assert (status, [word for word in ("swordfish", "open-sesame") if word in written + said]) == (1, [])

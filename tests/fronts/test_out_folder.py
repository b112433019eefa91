"""However a command ends, --out holds its own report, and no failure is lost."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

import specparity
from specparity import collecting
from specparity.backends.registry import BUILT_IN
from specparity.cli import main
from specparity.saving import OutFolder
from support.commands import CHECKOUT, write_cases
from support.documents import junit_outcomes, typed

ENGINE = ["--backend", "scripted", "--model", "made-up", "--dtype", "float32", "--max-tokens", "8"]
PROGRAM = [sys.executable, "-m", "support.scripted_cli"]
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX signals and /dev/full")


@pytest.fixture(autouse=True)
def _scripted(monkeypatch, tmp_path):
    monkeypatch.setitem(BUILT_IN, "scripted", "support.scripted_engine:ScriptedBackend")
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "tests"))
    monkeypatch.chdir(tmp_path)
    write_cases(tmp_path / "c.jsonl", {"prompt": "a", "wave": 0}, {"prompt": "b", "wave": 1})


def arguments(spec="ngram"):
    return ["run", *ENGINE, "--cases", "c.jsonl", "--out", "out", "--spec", spec]


def status(*words):
    return CliRunner().invoke(main, words).exit_code


def saved(folder="out"):
    return json.loads(Path(folder, "report.json").read_text())


def earlier():
    return sorted(Path("out").glob("earlier/*"))


def wait_for_failure():
    for _ in range(1200):
        if Path("out/report.json").exists() and saved()["outcome"] == "fail":
            return
        time.sleep(0.05)
    pytest.fail("no failure reached the disk")


@contextmanager
def hanging_after_a_failure(*prefix):
    line = [*prefix, *PROGRAM, *arguments("ngram:bad_row=0,hangs_on=b")]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_failure()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    "mistake",
    [
        ["--modle", "x"],
        ["--cases", "missing.jsonl"],
        ["--timeout", "soon"],
        ["--backend", "other"],
        ["--spec"],
    ],
)
def test_bad_usage_leaves_no_pass_and_loses_none(mistake):
    assert (status(*arguments()), status(*arguments(), *mistake)) == (0, 2)
    assert (saved()["outcome"], saved()["notes"][0][:6]) == ("inconclusive", "Error:")
    assert set(junit_outcomes(Path("out")).values()) == {"error"}
    (kept,) = earlier()
    assert (saved(kept)["outcome"], (kept / "junit.xml").exists()) == ("pass", False)
    assert (status(*arguments()), earlier()) == (0, [])


def test_a_later_pass_keeps_the_failure_with_its_bundle():
    assert [status(*arguments(spec)) for spec in ("ngram:bad_row=0", "ngram", "ngram")] == [1, 0, 0]
    (kept,) = earlier()
    bundle = Path(saved(kept)["findings"][0]["bundle"])
    assert bundle.is_relative_to(kept.absolute())
    assert (bundle / "repro.py").is_file()
    assert kept.name in (kept / "report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["report.json", "report.md", "report.html", "junit.xml"])
def test_a_file_of_the_users_is_not_overwritten(name):
    Path("out").mkdir()
    Path("out", name).write_text("My notes on specparity")
    assert (status(*arguments()), Path("out", name).read_text()) == (2, "My notes on specparity")


def test_a_report_that_the_command_reads_is_left_alone():
    assert status(*arguments()) == 0
    with pytest.raises(specparity.UsageError, match="this command reads"):
        OutFolder("out", inputs=["out/report.json"])
    passed = saved()
    OutFolder("out").close()
    with closing(OutFolder("out", inputs=earlier())) as folder:
        folder.save(typed(passed))
    assert [saved(kept) for kept in earlier()] == [passed]


@posix
@pytest.mark.parametrize(("name", "expected"), [("SIGKILL", -9), ("SIGHUP", 1)])
def test_a_failure_survives_a_signal_and_a_second_run_is_refused(name, expected):
    with hanging_after_a_failure() as process:
        assert status(*arguments()) == 2
        process.send_signal(getattr(signal, name))
        assert process.wait(60) == expected
    assert [finding["kind"] for finding in saved()["findings"]] == ["wrong_token"]
    assert "failure" in junit_outcomes(Path("out")).values()
    assert status(*arguments()) == 0


@posix
def test_under_nohup_a_hangup_is_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with collecting.interruptible():
            assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)


class Failing:
    """A task that has found a fault, and then does as it is told."""

    def __init__(self, then):
        self.finish, self.reports = then, 0

    def report(self, *, cut_short):
        self.reports += 1
        return specparity.diff("a", "b")


def test_checkpoints_are_throttled_and_the_last_failure_is_still_saved(monkeypatch):
    def work():
        monkeypatch.setattr(collecting, "_FREE_SECONDS", -1000)
        for _ in range(1000):
            collector.found()
        assert task.reports == 0
        monkeypatch.setattr(collecting, "_FREE_SECONDS", 0)
        wait_for_failure()
        raise specparity.UsageError("the server went away")

    monkeypatch.setattr(collecting, "_QUIET_SECONDS", 0.01)
    with closing(OutFolder("out")) as folder:
        collector, task = collecting.Collector(folder), Failing(work)
        ending = collector.run(task)
    assert (task.reports, str(ending.error), ending.error_stands) == (2, "the server went away", False)


@posix
@pytest.mark.parametrize(("spec", "expected"), [("ngram", 0), ("ngram:bad_row=0", 1), ("ngram:k=0", 2)])
@pytest.mark.parametrize("sink", ["closed pipe", "/dev/full"])
def test_output_that_cannot_be_written_changes_no_status(spec, expected, sink):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, Path("/dev/full").open("w") as full:
        stream = full if sink == "/dev/full" else pipe
        done = subprocess.run([*PROGRAM, *arguments(spec), "--json"], stdout=stream, stderr=stream)
    assert (done.returncode, saved()["outcome"]) == (expected, ["pass", "fail", "inconclusive"][expected])


@pytest.mark.parametrize(("spec", "expected"), [("ngram", 0), ("ngram:bad_row=0", 1)])
def test_a_full_out_folder_changes_no_status(spec, expected, monkeypatch):
    def full(*_):
        raise specparity.UsageError("No space left on device")

    assert status(*arguments()) == 0
    monkeypatch.setattr("specparity.reporting.documents.write_documents", full)
    done = CliRunner().invoke(main, arguments(spec))
    assert (done.exit_code, "No space left" in done.output) == (expected, True)
    assert not Path("out/report.json").exists()


def test_the_python_api_leaves_no_earlier_pass():
    options = {"backend": "scripted", "model": "made-up", "cases": ["c.jsonl"], "out": "out"}
    assert specparity.run(dtype="float32", **options).outcome == saved()["outcome"] == "pass"
    with pytest.raises(specparity.UsageError, match="no dtype"):
        specparity.run(dtype="float3", **options)
    assert saved()["outcome"] == "inconclusive"

"""What each command prints, for people and as JSON, on the reference decoder.

After a change of wording: pytest tests/fronts/test_snapshots.py --snapshot-update
"""

import json
import re
import signal
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from specparity.cli import main
from specparity.cli.progress import TerminalProgress
from support.commands import write_cases

SOUND = "draft:error_rate=0.3"
FAULTY = f"{SOUND},fault=first-always-accepted"
ENGINE = ["--backend", "reference", "--model", "tiny:llama"]
CASES = ["--cases", "cases.jsonl"]
GATE = f"""\
version = 1
[engines.reference]
models = ["tiny:llama"]
specs = ["{FAULTY}"]
suites = []
cases = ["cases.jsonl"]
"""
LOG = (
    "INFO SpecDecoding metrics: Mean acceptance length: 1.00, Accepted: 0 tokens, Drafted: 4000 tokens, "
    "Per-position acceptance rate: 0.000, 0.000, Avg Draft acceptance rate: 0.0%\n"
)
# What differs between machines, between runs, and with what other tests have left in the cache.
MASKS = {
    r"(?m)^reference / tiny:llama: .*\n": "",
    r"\d+ engine starts?": "# engine starts",
    r"(?<=-)[0-9a-f]{6,}(-[0-9a-f]{8})?\b|\b[0-9a-f]{12,}\b": "DIGEST",
    r"(?<![\w.])\d+\.\d+\.\d+[\w.+]*": "VERSION",
    r"(?<![\w.=])-?\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)": "#.#",
    r"\b\d+ s\b": "#.# s",
    r"\d{4}-\d\d-\d\dT[\d:.+Z]+": "TIME",
}
MASKED_KEYS = ("engine_version", "version", "threads", "speedup", "seconds", "engine_starts", "cached_cases")
engine = pytest.mark.engine


@pytest.fixture
def cli(tmp_path, monkeypatch, shared_folder):
    """In this process, so that the engine is imported once for all tests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: signal.SIG_DFL)
    monkeypatch.setattr(TerminalProgress, "_log", lambda *_: None)
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    case = {"id": "it", "prompt_ids": [70, 71, 72], "max_tokens": 16, "ignore_eos": True}
    write_cases(tmp_path / "cases.jsonl", case)
    Path("gate.toml").write_text(GATE)
    paths = {str(tmp_path): "TMP", str(shared_folder / "cache"): "CACHE", sys.executable: "PYTHON"}

    def masked(value):
        if isinstance(value, dict):
            return {key: "MASKED" if key in MASKED_KEYS else masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [masked(item) for item in value]
        if isinstance(value, str):
            for path, name in paths.items():
                value = value.replace(path, name)
            for pattern, mask in MASKS.items():
                value = re.sub(pattern, mask, value)
        return "#.#" if isinstance(value, float) else value

    def run(*arguments):
        done = CliRunner().invoke(main, [*arguments, "--json"], prog_name="specparity")
        run.document = json.loads(done.stdout)
        document = yaml.safe_dump(masked(run.document), default_flow_style=None, width=200)
        return f"status {done.exit_code}\n{masked(done.stderr)}\n--- JSON, shown as YAML\n{document}"

    return run


@pytest.mark.parametrize("command", ["", *main.list_commands(None)])
def test_help(command, snapshot):
    done = CliRunner().invoke(main, [*command.split(), "--help"], prog_name="specparity", terminal_width=110)
    assert done.stdout == snapshot


def test_bad_usage(cli, snapshot):
    assert cli("run", "--spec", "ngram:k=0") == snapshot


@engine
def test_run_that_passes(cli, snapshot):
    assert cli("run", *ENGINE, *CASES, "--spec", SOUND, "--no-cache") == snapshot


@engine
def test_run_that_fails_and_its_replay(cli, snapshot):
    assert cli("run", *ENGINE, *CASES, "--spec", FAULTY, "--no-cache", "--out", "out") == snapshot(name="run")
    assert cli("replay", cli.document["findings"][0]["bundle"]) == snapshot(name="replay")


@engine
def test_shrink(cli, snapshot):
    assert cli("shrink", *ENGINE, *CASES, "--spec", FAULTY, "--out", "out") == snapshot


@engine
def test_fuzz(cli, snapshot):
    """How far a search gets depends on the clock, so this pins what it finds and not by which case."""
    shown = cli("fuzz", *ENGINE, "--spec", FAULTY, "--budget", "0.001", "--seed", "1", "--no-cache")
    report = cli.document
    finding = next(finding for finding in report["findings"] if finding["kind"] == "wrong_token")
    keys = [sorted(part) for part in (report, report["search"], report["specs"][0], finding)]
    assert "\n".join([*shown.splitlines()[:2], *map(" ".join, keys)]) == snapshot


@engine
def test_gate_and_merge(cli, snapshot):
    assert cli("gate", "gate.toml", "--dry-run") == snapshot(name="dry run")
    assert cli("gate", "gate.toml", "--out", "first") == snapshot(name="gate")
    assert cli("merge", "gate.toml", "first", "--baseline", "first") == snapshot(name="merge")


@engine
def test_compare(cli, snapshot):
    options = ["--against", "spec=draft:error_rate=0.9", "--temperature", "0", "--repeats", "1"]
    assert cli("compare", *ENGINE, *CASES, "--spec", SOUND, *options) == snapshot


@engine
@pytest.mark.long
def test_selftest(cli, snapshot):
    assert cli("selftest", "--fault", "first-always-accepted", "--max-tokens", "8") == snapshot


@engine
def test_backends(cli, snapshot):
    assert cli("backends", "--backend", "openai") == snapshot(name="list")
    assert cli("backends", "--check", *ENGINE, "--spec", SOUND) == snapshot(name="check")


@engine
def test_doctor(cli, snapshot):
    assert cli("doctor", "--model", "tiny:llama", "--spec", "draft:model=tiny:llama") == snapshot


def test_diff(cli, snapshot):
    Path("plain.txt").write_text("1, 2, 3, 4, 5, 6")
    Path("speculative.txt").write_text("1, 2, 3, 5, 6")
    assert cli("diff", "plain.txt", "speculative.txt") == snapshot


def test_acceptance(cli, snapshot):
    Path("server.log").write_text(LOG)
    assert cli("acceptance", "server.log") == snapshot

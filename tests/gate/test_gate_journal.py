"""Resuming, merging and lost workers, with the engines left out, and one whole gate on servers."""

import errno
import json
import re

import pytest

from specparity.backends import UsageError
from specparity.gate import journal
from specparity.gate.attempt import Attempt
from specparity.gate.devices import Devices
from specparity.gate.gate_file import load_gate
from specparity.gate.records import Record
from specparity.gate.scoping import make_scope
from specparity.gate.steps import Done, Job, WorkerLostError, _Work, run_steps
from specparity.runner.progress import Progress
from support.bundles import report_of
from support.commands import write_cases
from support.drafting_server import DraftingServer
from support.gates import gate, statuses
from support.text_server import TextServer

MATRIX = "version = 1\n[engines.transformers]\nmodels = ['a', 'b']\nspecs = ['ngram', 'draft']\n"


class Runner:
    """`mishaps` says what to raise in place of the nth step that it is asked to run."""

    width = 1

    def __init__(self, mishaps=None):
        self.mishaps, self.asked, self.ran = mishaps or {}, 0, []

    def run(self, job):
        for step in job.cell.steps:
            if job.recorded.get(step.key) == "build":
                yield Done(step, None)
                continue
            self.asked += 1
            if self.asked in self.mishaps:
                raise self.mishaps[self.asked]
            self.ran.append(step.key)
            files = {f"{journal.bundle_name('crash', step.key)}/repro.py": b"print()"}
            yield Done(step, Record(key=step.key, build="build"), files)


@pytest.fixture
def attempt(tmp_path):
    def attempt(out="out", text=MATRIX, **options):
        (tmp_path / "gate.toml").write_text(text)
        return Attempt(
            make_scope(load_gate(str(tmp_path / "gate.toml")), tmp_path / out, **options), tmp_path / out
        )

    return attempt


def complete(attempt, runner=None, fresh=False):
    runner = runner or Runner()
    list(attempt.run(runner, fresh=fresh))
    attempt.save(attempt.document())
    return runner.ran


def cut_short(attempt):
    with pytest.raises(RuntimeError):
        complete(attempt, Runner({3: RuntimeError()}))


def test_a_gate_that_was_cut_short_resumes_and_one_that_ended_starts_again(attempt):
    cut_short(first := attempt())
    assert complete(attempt()) == first.keys[2:]
    assert complete(attempt()) == first.keys
    cut_short(attempt())
    assert complete(attempt(), fresh=True) == first.keys


def test_a_part_of_a_gate_neither_ends_nor_reopens_the_rest(attempt):
    cut_short(first := attempt())
    complete(attempt(patterns=["*/ b"]))
    assert complete(attempt()) == first.keys[2:]
    with pytest.raises(RuntimeError):
        complete(attempt(patterns=["*/ b"]), Runner({1: RuntimeError()}))
    assert complete(attempt()) == first.keys


def test_a_step_is_run_again_when_its_launch_script_changes(attempt, tmp_path, monkeypatch):
    monkeypatch.setattr(_Work, "_run_cases", lambda *_: (report_of(), None))
    monkeypatch.setattr("specparity.gate.steps._with_bundles", lambda report, _: (report, {}))

    def run(seed, recorded):
        spec = """'{"method": "ngram", "num_speculative_tokens": 3}'"""
        (tmp_path / "serve.sh").write_text(f"vllm serve m --seed {seed} --speculative-config {spec}")
        (cell,) = attempt(text="version = 1\n[engines.served]\nlaunch = 'serve.sh'").scope.cells
        (done,) = run_steps(Job(cell, recorded), Progress())
        return done.record

    first = run(1, {})
    assert [run(seed, {first.key: first.build}) is None for seed in (1, 2)] == [True, False]


def test_a_damaged_record_is_made_again(attempt):
    cut_short(first := attempt())
    path = first.journal.folder / f"{first.keys[0]}.json"
    path.write_text(path.read_text().replace('"gaps": []', '"gaps": null'))
    assert complete(attempt()) == [first.keys[0], *first.keys[2:]]


def test_a_journal_of_another_version_is_not_misread(attempt):
    cut_short(first := attempt())
    (first.journal.folder / f"{first.keys[0]}.json").write_text('{"version": 2}')
    with pytest.raises(UsageError, match="--fresh"):
        complete(attempt())


def test_a_full_disk_stops_the_gate_and_loses_nothing(attempt, monkeypatch):
    first, write = attempt(), journal.write_atomically

    def nearly_full(path, text):
        if first.records:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, text)

    with monkeypatch.context() as patch:
        patch.setattr(journal, "write_atomically", nearly_full)
        with pytest.raises(UsageError, match="No space left"):
            complete(first)
    assert complete(attempt()) == first.keys[1:]


def test_a_lost_worker_costs_only_its_step(attempt):
    first = attempt()
    assert complete(first, Runner({2: WorkerLostError()})) == first.keys
    hopeless = attempt()
    assert complete(hopeless, Runner(dict.fromkeys((1, 2, 3), WorkerLostError()))) == first.keys[1:]
    assert hopeless.document()["cells"][0]["specs"][0]["gaps"][0]["what"] == "unfinished"
    assert complete(attempt()) == first.keys[:1]


def test_a_merge_shows_a_missing_shard_and_refuses_another_gates(attempt, tmp_path):
    complete(attempt("shards/1", shard="1/2"))
    (merged := attempt("merged")).merge([tmp_path / "shards", tmp_path / "shards/1"])
    gaps = [[gap["what"] for gap in cell["specs"][0]["gaps"]] for cell in merged.document()["cells"]]
    assert (gaps, len(list(tmp_path.glob("merged/bundles/*/repro.py")))) == ([[], ["unfinished"]], 2)
    with pytest.raises(UsageError, match="No result in these folders belongs"):
        attempt("other", MATRIX + "max_tokens = 5").merge([tmp_path / "shards"])


def test_a_merge_does_not_write_where_it_would_hide_the_shards(attempt, tmp_path):
    complete(attempt("shards/1", shard="1/2"))
    with pytest.raises(UsageError, match="Give another --out"):
        attempt("shards").merge([tmp_path / "shards"])


def test_no_gpu_is_lent_twice(attempt):
    one, other = attempt(text=MATRIX + "gpus = 2").scope.cells
    devices = Devices("0,1,2,3", jobs=2)
    with devices.lend(one) as first, devices.lend(other) as second:
        assert (first["CUDA_VISIBLE_DEVICES"], second["CUDA_VISIBLE_DEVICES"]) == ("0,1", "2,3")
    with pytest.raises(UsageError, match="takes 2 GPUs"):
        Devices("0", jobs=2).check([one])


def test_a_gate_on_servers_fails_on_a_drop_in_acceptance(tmp_path):
    write_cases(tmp_path / "cases.jsonl", *({"prompt": f"prompt {n}", "wave": n} for n in range(12)))
    plain, drafting = TextServer(), DraftingServer({0: 0.8})
    (file := tmp_path / "gate.toml").write_text(f"""
        version = 1
        [engines.served]
        plain_url = "{plain.url}"
        spec_url = "{drafting.url}"
        cases = "cases.jsonl"
    """)
    try:
        first, _, said = gate(file, tmp_path / "old")
        drafting.keep[0] = 0.3
        second, document, _ = gate(file, tmp_path / "new", "--baseline", tmp_path / "old")
    finally:
        plain.close()
        drafting.close()
    assert (first, second, statuses(document)) == (0, 1, {"acceptance_drop": "new"}), said
    assert json.loads((tmp_path / "new/report.json").read_text()) == document
    assert re.search("acceptance.drop", (tmp_path / "new/junit.xml").read_text())

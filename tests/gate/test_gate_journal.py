"""Resuming, merging and lost workers, with the engines left out."""

import errno
from types import SimpleNamespace

import pytest

from specparity.backends import Setup, UsageError
from specparity.gate import journal
from specparity.gate.candidates import code_digest
from specparity.gate.devices import Devices
from specparity.gate.gate_file import load_gate
from specparity.gate.records import Record, make_record
from specparity.gate.run import GateRun
from specparity.gate.scoping import make_scope
from specparity.gate.steps import StepEvent, WorkerLostError
from specparity.judging.verdicts import Outcome
from specparity.reporting.schema import FindingDoc, ReportDoc, recast
from support.gates import report

MATRIX = "version = 1\n[engines.transformers]\nmodels = ['a', 'b']\nspecs = ['ngram', 'draft']\n"


class Runner:
    """`mishaps` says what to raise in place of the nth step that it is asked to run."""

    width = 1

    def __init__(self, mishaps=None, build="build"):
        self.mishaps, self.build, self.asked, self.ran = mishaps or {}, build, 0, []

    def run(self, job):
        for step in job.cell.steps:
            if job.recorded.get(step.key) == self.build:
                yield StepEvent(step, None)
                continue
            self.asked += 1
            if self.asked in self.mishaps:
                raise self.mishaps[self.asked]
            self.ran.append(step.key)
            finding = FindingDoc(kind="crash", message="", bundle=journal.bundle_name("crash", step.key))
            report = ReportDoc(outcome=Outcome.FAIL, results=(), findings=[finding])
            record = Record(key=step.key, build=self.build, report=report)
            yield StepEvent(step, record, {f"{finding.bundle}/repro.py": b"print()"})


@pytest.fixture
def gate_run(tmp_path):
    def gate_run(out="out", text=MATRIX, file="gate.toml", candidate=None, **options):
        (tmp_path / file).write_text(text)
        return GateRun(
            make_scope(load_gate(str(tmp_path / file)), tmp_path / out, **options), tmp_path / out, candidate
        )

    return gate_run


def complete(gate_run, runner=None, fresh=False):
    runner = runner or Runner()
    list(gate_run.run(runner, fresh=fresh))
    gate_run.end()
    return runner.ran


def cut_short(gate_run):
    with pytest.raises(RuntimeError):
        complete(gate_run, Runner({3: RuntimeError()}))


def test_a_gate_that_was_cut_short_resumes_and_one_that_ended_starts_again(gate_run):
    cut_short(first := gate_run())
    assert complete(gate_run()) == first.keys[2:]
    assert complete(gate_run()) == first.keys
    cut_short(gate_run())
    assert complete(gate_run(), fresh=True) == first.keys


def test_a_part_of_a_gate_neither_ends_nor_reopens_the_rest(gate_run):
    cut_short(first := gate_run())
    complete(gate_run(patterns=["*/ b"]))
    assert complete(gate_run()) == first.keys[2:]
    with pytest.raises(RuntimeError):
        complete(gate_run(patterns=["*/ b"]), Runner({1: RuntimeError()}))
    assert complete(gate_run()) == first.keys


def test_what_has_no_fingerprint_is_never_resumed(gate_run):
    with pytest.raises(RuntimeError):
        complete(first := gate_run(), Runner({3: RuntimeError()}, build=""))
    assert complete(gate_run(), Runner(build="")) == first.keys


def test_only_this_gates_own_records_and_bundles_are_deleted(gate_run, tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.glob("out/*/**/*") if path.is_file()}

    key = gate_run().keys[0]
    names = ["baseline", "unfinished", "notes.json", f"{'a' * 16}.json", "old/1.json"]
    for name in [*(f"journal/{name}" for name in names), "bundles/a/b", f"bundles/mine-{key[:8]}/notes"]:
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_text('{"version": 7}')
    complete(gate_run(file="other.toml", text=MATRIX + "max_tokens = 9"))
    foreign = {path: content for path, content in files().items() if path.name != "specparity.state"}
    complete(gate_run())
    count = len(files())
    complete(edited := gate_run(text=MATRIX + "max_tokens = 5"), fresh=True)
    assert (foreign.items() <= files().items(), len(files()), edited.document().gate.baseline) == (
        True,
        count,
        None,
    )
    gate_run(text=MATRIX + "max_tokens = 5").merge([tmp_path / "out"])


def test_a_damaged_record_is_made_again(gate_run):
    cut_short(first := gate_run())
    path = first.journal.folder / f"{first.keys[0]}.json"
    path.write_text(path.read_text().replace('"gaps": []', '"gaps": null'))
    assert complete(gate_run()) == [first.keys[0], *first.keys[2:]]


def test_a_journal_of_another_version_is_not_misread(gate_run):
    cut_short(first := gate_run())
    path = first.journal.folder / f"{first.keys[0]}.json"
    path.write_text(path.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(UsageError, match="has the version 2"):
        complete(gate_run())


def test_a_full_disk_drops_no_finding_and_the_gate_resumes(gate_run, monkeypatch):
    first, write = gate_run(), journal.write_atomically

    def nearly_full(path, text):
        if len(first.records) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, text)

    with monkeypatch.context() as patch:
        patch.setattr(journal, "write_atomically", nearly_full)
        complete(first)
    assert (len(first.document().findings), "No space left" in first.document().notes[0]) == (4, True)
    assert complete(gate_run()) == first.keys[1:]


def test_a_step_whose_bundle_found_no_room_keeps_its_finding_and_runs_again(gate_run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.write_bytes", full)
        complete(first := gate_run())
    assert [finding.bundle for finding in first.document().findings] == [None] * 4
    assert (len(first.journal.records()), complete(gate_run())) == (4, first.keys)


def test_a_lost_worker_costs_only_its_step(gate_run):
    first = gate_run()
    assert complete(first, Runner({2: WorkerLostError()})) == first.keys
    hopeless = gate_run()
    assert complete(hopeless, Runner(dict.fromkeys((1, 2, 3), WorkerLostError()))) == first.keys[1:]
    assert hopeless.document().cells[0].specs[0].gaps[0].what == "unfinished"
    assert complete(gate_run()) == first.keys[:1]


def test_a_merge_shows_a_missing_shard_and_refuses_another_gates(gate_run, tmp_path):
    complete(gate_run("shards/1", shard="1/2"))
    (merged := gate_run("merged")).merge([tmp_path / "shards", tmp_path / "shards/1"])
    gaps = [[gap.what for gap in cell.specs[0].gaps] for cell in merged.document().cells]
    assert (gaps, len(list(tmp_path.glob("merged/bundles/*/repro.py")))) == ([[], ["unfinished"]], 2)
    with pytest.raises(UsageError, match="No result in these folders belongs"):
        gate_run("other", MATRIX + "max_tokens = 5").merge([tmp_path / "shards"])


def test_a_superseded_journal_counts_again_once_a_gate_has_run_there(gate_run, tmp_path):
    def merged():
        (run := gate_run("merged")).merge([tmp_path / "out"])
        return len(run.records)

    complete(first := gate_run())
    first.journal.supersede()
    assert (merged(), len(complete(gate_run())), merged()) == (0, 4, 4)


def test_a_merge_does_not_write_where_it_would_hide_the_shards(gate_run, tmp_path):
    complete(gate_run("shards/1", shard="1/2"))
    with pytest.raises(UsageError, match="Give another --out"):
        gate_run("shards").merge([tmp_path / "shards"])


def test_a_merge_takes_only_the_named_candidate(gate_run, tmp_path):
    def merged(candidate):
        (run := gate_run("merged", candidate=candidate)).merge([tmp_path / "shards"])
        return len(run.records), " ".join(run.document().notes)

    complete(gate_run("shards/1", shard="1/2", candidate="new"))
    complete(gate_run("shards/2", shard="2/2", candidate="old"))
    assert merged("new") == (
        2,
        "Left out, as not of the candidate new: the results of old. --candidate names the one to judge.",
    )
    assert "of the candidates new and old" in merged(None)[1]
    with pytest.raises(UsageError, match="not of the candidate third"):
        merged("third")


@pytest.mark.parametrize(
    ("build", "candidate", "said"),
    [("", None, True), ("rebuilt", None, True), ("build", None, False), ("", "one", False)],
)
def test_a_merge_doubts_a_shard_that_was_not_run_again(gate_run, tmp_path, build, candidate, said):
    def run(index, build):
        complete(gate_run(f"shards/{index}", shard=f"{index}/2", candidate=candidate), Runner(build=build))
        (merged := gate_run("merged")).merge([tmp_path / "shards"])
        return "earlier candidate" in " ".join(merged.document().notes)

    first = build and "build"
    assert [run(1, first), run(2, first), run(1, build), run(2, build)] == [False, False, said, False]


@pytest.mark.parametrize(
    ("minutes", "codes", "outcome"),
    [
        (1, (None, None), "pass"),
        (90, (None, None), "inconclusive"),
        (90, "aa", "pass"),
        (1, "ab", "inconclusive"),
    ],
)
def test_a_merge_doubts_shards_of_another_time_or_other_code(
    gate_run, tmp_path, monkeypatch, minutes, codes, outcome
):
    for index, code in enumerate(codes):

        def run(job, code=code):
            for step in job.cell.steps:
                yield StepEvent(step, recast(Record, make_record(step, report(a="identical")), code=code))

        monkeypatch.setattr(
            "specparity.gate.run.time", SimpleNamespace(time=lambda index=index: 1e9 + 60 * minutes * index)
        )
        list(
            gate_run(f"shards/{index}", shard=f"{index + 1}/2").run(
                SimpleNamespace(width=1, run=run), fresh=True
            )
        )
    (merged := gate_run("merged")).merge([tmp_path / "shards"])
    assert merged.document().outcome == outcome


def test_an_engines_code_is_known_by_its_content_and_not_by_its_place(tmp_path):
    def digest(folder, text):
        (package := tmp_path / folder / "vllm").mkdir(parents=True)
        (package / "__init__.py").write_text(text)
        return code_digest(Setup(backend="vllm", model="m", env={"PYTHONPATH": str(package.parent)}))

    assert digest("here", "k = 3") == digest("there", "k = 3") != digest("patched", "k = 4")


def test_no_gpu_is_lent_twice(gate_run):
    one, other = gate_run(text=MATRIX + "gpus = 2").scope.cells
    devices = Devices("0,1,2,3", jobs=2)
    with devices.lend(one) as first, devices.lend(other) as second:
        assert (first["CUDA_VISIBLE_DEVICES"], second["CUDA_VISIBLE_DEVICES"]) == ("0,1", "2,3")
    with pytest.raises(UsageError, match="takes 2 GPUs"):
        Devices("0", jobs=2).check([one])

"""One gate on the real llama-server: in one process, side by side, in shards, on Ray, and cut short."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from support import ray_cluster
from support.commands import specparity
from support.gates import essence, gate, start_gate, statuses, wait_until

pytestmark = [pytest.mark.llama_cpp, pytest.mark.long, pytest.mark.timeout(3000)]
STEPS = 8


@pytest.fixture
def local(llama_gate, shared_folder):
    """The gate's report from a plain local run, which is made once."""
    saved = shared_folder / f"gate-local-{os.getpid()}.json"
    if not saved.exists():
        status, document, said = gate(llama_gate, llama_gate.with_name("local"))
        assert (status, [cell["outcome"] for cell in document["cells"]]) == (
            1,
            ["pass"] * 2 + ["fail"] * 2,
        ), said
        llama_gate.with_name("starts").unlink()
        saved.write_text(json.dumps(essence(document)))
    return saved.read_text()


def same(document, local):
    return json.loads(json.dumps(essence(document))) == json.loads(local)


def starts(llama_gate):
    """For each start of a speculative server, the GPUs that it saw."""
    return llama_gate.with_name("starts").read_text().splitlines()


def hold(llama_gate, out, *options, **popen):
    """The running gate, and the server at which it waits."""
    llama_gate.with_name("hold").touch()
    process = start_gate(llama_gate, out, *options, **popen)
    wait_until(llama_gate.with_name("held").exists, process)
    return process, psutil.Process(int(llama_gate.with_name("held").read_text()))


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_shards_merge_to_the_same_report(llama_gate, local, tmp_path):
    for index in (1, 2, 3):
        gate(llama_gate, tmp_path / "shards" / str(index), "--shard", f"{index}/3")
    assert len(starts(llama_gate)) == STEPS
    shutil.copytree(tmp_path / "shards/1", tmp_path / "shards/1-again")
    status, document, _ = gate(llama_gate, tmp_path / "merged", tmp_path / "shards", command="merge")
    assert (status, same(document, local)) == (1, True)

    shutil.rmtree(tmp_path / "shards")
    bundle = Path(document["findings"][0]["bundle"])
    assert bundle.is_relative_to(tmp_path / "merged")
    assert specparity("replay", bundle, "--trust").returncode == 1


def test_jobs_have_devices_of_their_own_and_outlive_a_worker(llama_gate, local, tmp_path):
    process, server = hold(llama_gate, tmp_path / "out", "--jobs", 2, "--devices", "4,5")
    next(parent for parent in server.parents() if parent.ppid() == process.pid).kill()
    stdout, said = process.communicate()
    assert (same(json.loads(stdout), local), "The worker was lost" in said) == (True, True)
    assert (set(starts(llama_gate)), len(starts(llama_gate))) == ({"4", "5"}, STEPS + 1)


def test_after_kill_9_it_resumes_and_leaves_no_engine(llama_gate, local, tmp_path):
    process, _ = hold(llama_gate, tmp_path / "out")
    wait_until(lambda: len(list(tmp_path.glob("out/journal/*.json"))) == 5, process)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    wait_until(lambda: all(map(has_ended, children)))
    assert json.loads((tmp_path / "out/report.json").read_text())["outcome"] == "fail"

    _, document, said = gate(llama_gate, tmp_path / "out")
    assert (same(document, local), said.count("from the journal")) == (True, 5)
    assert len(starts(llama_gate)) == STEPS + 1


def test_results_of_an_engine_that_has_changed_are_not_resumed(llama_gate, tmp_path):
    process, _ = hold(llama_gate, tmp_path / "out", "--cell", "faulty / tiny:llama")
    process.send_signal(signal.SIGTERM)
    assert statuses(json.loads(process.communicate()[0])) == {"wrong_token": "new"}
    shutil.copy(tmp_path / "bin/sound", tmp_path / "bin/faulty")
    status, _, said = gate(llama_gate, tmp_path / "out", "--cell", "faulty / tiny:llama")
    assert (status, "from the journal" in said, list(tmp_path.glob("out/bundles/*"))) == (0, False, [])


def test_after_a_full_disk_it_resumes(llama_gate, local, tmp_path):
    (out := tmp_path / "out").mkdir()
    # Room for the first report and the sound engine's records, but for no bundle with its model.
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=200k", "tmpfs", out], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        status, document, _ = gate(llama_gate, out)
        assert (status, same(document, local), "No space left" in document["notes"][0]) == (1, True, True)
        subprocess.run(["mount", "-o", "remount,size=200m", out], check=True)
        _, document, said = gate(llama_gate, out)
    finally:
        subprocess.run(["umount", out], check=True)
    assert (same(document, local), said.count("from the journal") >= 4) == (True, True)


@contextlib.contextmanager
def started_cluster():
    """None if a node missed the fixed time that Ray gives it to start."""
    # The path of a Unix socket must be short.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp") as name, Path(name, "log").open("w+") as log:
        env, address = ray_cluster.environment(Path(name)), Path(name, "address")
        command = [sys.executable, ray_cluster.__file__, address]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log, env=env, text=True) as process:
            wait_until(lambda: process.poll() is not None or (address.exists() and address.read_text()))
            if process.poll() is not None:
                assert "timed out during startup" in Path(log.name).read_text()
                yield None
                return
            own = [
                child
                for child in psutil.Process(process.pid).children(recursive=True)
                if not has_ended(child)
            ]
            sockets = [socket for child in own for socket in child.net_connections("tcp")]
            assert {socket.laddr.ip.removeprefix("::ffff:") for socket in sockets} == {"127.0.0.1"}
            yield process, address.read_text(), env


@pytest.fixture
def cluster():
    pytest.importorskip("ray")
    for _ in range(4):
        with started_cluster() as started:
            if started:
                yield started
                return
    pytest.skip("this machine is too loaded for a Ray node to start")


@pytest.mark.ray
def test_a_ray_cluster_that_loses_a_node_gives_the_same_report(llama_gate, local, cluster, tmp_path):
    nodes, address, env = cluster
    llama_gate.write_text(llama_gate.read_text() + "resources.held = 1\n")
    process, server = hold(llama_gate, tmp_path / "out", "--ray", address, env=env)
    print("kill the second node", file=nodes.stdin, flush=True)
    stdout, said = process.communicate()
    assert (same(json.loads(stdout), local), "The worker was lost" in said) == (True, True), said
    assert set(starts(llama_gate)) == {"0"}
    assert all(Path(finding["bundle"], "repro.py").is_file() for finding in json.loads(stdout)["findings"])
    wait_until(lambda: has_ended(server))


@pytest.mark.ray
def test_a_cancelled_gate_ends_its_tasks_and_keeps_its_results(llama_gate, cluster, tmp_path):
    _, address, env = cluster
    options = ("--ray", address, "--cell", "faulty / tiny:llama")
    process, server = hold(llama_gate, tmp_path / "out", *options, env=env)
    wait_until(lambda: list(tmp_path.glob("out/journal/*.json")), process)
    process.terminate()
    stdout, said = process.communicate()
    assert (process.returncode, "Interrupted" in json.loads(stdout)["notes"][0]) == (1, True), said
    wait_until(lambda: has_ended(server))


def test_a_regression_bundle_is_replayed_on_the_gates_own_binaries(llama_gate, tmp_path):
    gate(llama_gate, tmp_path / "first", "--cell", "faulty / tiny:llama")
    shutil.copytree(next(tmp_path.glob("first/bundles/*draft*")), tmp_path / "regressions/rope")
    llama_gate.write_text('bundles = "regressions"\n' + llama_gate.read_text())
    status, document, said = gate(llama_gate, tmp_path / "second", "--cell", "* / bundle *")
    outcomes = {cell["id"]: cell["outcome"] for cell in document["cells"]}
    assert (status, outcomes) == (1, {"sound / bundle rope": "pass", "faulty / bundle rope": "fail"}), said


def test_a_search_finds_a_fault_without_any_case(llama_gate, tmp_path):
    text = llama_gate.read_text().replace('cases = "cases.jsonl"', "suites = []\nfuzz_budget = 5")
    llama_gate.write_text(text.replace('["ngram", "draft"]', '"draft"'))
    status, document, said = gate(llama_gate, tmp_path / "out", "--cell", "faulty / tiny:llama")
    found = {(finding["source"], finding["kind"]) for finding in document["findings"]}
    assert (status, ("fuzz", "wrong_token") in found) == (1, True), said

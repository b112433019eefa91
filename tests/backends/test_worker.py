import subprocess
import sys
import textwrap
import venv

import psutil
import pytest

from specparity.backends import Request, UsageError, wire
from specparity.backends.errors import EngineError
from specparity.backends.worker import forks
from specparity.backends.worker.client import Worker
from support.commands import python_of

SERVED = """
import importlib.util, multiprocessing, os, subprocess, sys, threading, time

class Served:
    def echo(self, value):
        print("noise on stdout, with no newline", end="")
        sys.stderr.write("x" * 5_000_000)
        return value

    def can_import(self, name):
        return importlib.util.find_spec(name) is not None

    def spawn(self):
        child = multiprocessing.get_context("spawn").Process(target=print)
        child.start()
        child.join()
        return child.exitcode

    def leave_things_running(self):
        threading.Thread(target=time.sleep, args=(600,)).start()
        return [os.getpid(), subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid]

    def mark(self):
        marked, sys.marked = hasattr(sys, "marked"), True
        return [marked, getattr(sys, "preloaded_by", None)]

    def spin(self):
        return sum(range(10**13))

    def die(self):
        print("last words", flush=True)
        os._exit(7)

def preload():
    sys.preloaded_by = os.getpid()

def broken_preload():
    os.abort()
"""


@pytest.fixture
def served(tmp_path):
    (tmp_path / "served.py").write_text(SERVED)
    return tmp_path / "served.py"


@pytest.fixture(params=[None, "os:getpid"], ids=["started", "forked"])
def preload(request):
    return request.param


@pytest.fixture
def worker(served, tmp_path, preload):
    venv.create(tmp_path / "bare")
    worker = Worker(str(python_of(tmp_path / "bare")), {}, preload)
    worker.create("served:Served", served, ())
    yield worker
    worker.close()


def assert_they_end(pids):
    processes = []
    for pid in pids:
        if psutil.pid_exists(pid):
            processes.append(psutil.Process(pid))
    _, left = psutil.wait_procs(processes, timeout=5)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []


def test_values_come_back_whole_whatever_the_engine_prints(worker):
    request = Request(prompt_ids=(1,), max_tokens=1, stop=("\n\ud800é",), options={"Request": {"a": [1]}})
    assert worker.call("echo", [request, float("-inf")], timeout=30) == (request, float("-inf"))


@pytest.mark.parametrize("name", ["click", "transformers", "serve", "wire", "specparity.cli"])
def test_neither_our_packages_nor_our_folders_reach_the_workers_path(worker, name):
    assert worker.call("can_import", name, timeout=30) is False


def test_a_spawned_child_does_not_serve(worker):
    assert worker.call("spawn", timeout=30) == 0


def test_closing_ends_the_whole_group(worker):
    pids = worker.call("leave_things_running", timeout=30)
    worker.close()
    assert_they_end(pids)


def test_a_hang_ends_the_whole_group(worker):
    pids = worker.call("leave_things_running", timeout=30)
    with pytest.raises(EngineError) as caught:
        worker.call("spin", timeout=0.3)
    assert caught.value.failure.kind == "hang"
    assert_they_end(pids)


def test_a_death_comes_with_its_status_and_last_lines(worker):
    with pytest.raises(EngineError, match="status 7") as caught:
        worker.call("die", timeout=30)
    assert (caught.value.failure.kind, caught.value.failure.log) == ("crash", "last words")


def test_a_worker_stuck_in_native_code_does_not_outlive_a_killed_harness(served, preload):
    script = f"""
        from specparity.backends.worker.client import Worker
        from specparity.backends.worker.forks import shared_imports
        sharing = shared_imports()
        sharing.__enter__()
        worker = Worker(None, {{}}, {preload!r})
        worker.create("served:Served", {str(served)!r}, ())
        print(*worker.call("leave_things_running", timeout=30), flush=True)
        worker.call("spin", timeout=600)
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE) as harness:
        pids = [int(pid) for pid in harness.stdout.readline().split()]
        harness.kill()
    assert len(pids) == 2
    assert_they_end(pids)


def marks(served, preload, **env):
    worker = Worker(None, {"PYTHONPATH": str(served.parent), **env}, preload)
    try:
        worker.create("served:Served", served, ())
        return worker.call("mark", timeout=30)
    finally:
        worker.close()


@pytest.mark.skipif(not forks.may_fork({}), reason="workers are not forked here")
def test_forked_workers_share_imports_and_nothing_else(served):
    first, second = marks(served, "served:preload"), marks(served, "served:preload")
    assert first == second
    assert first[0] is False
    assert psutil.pid_exists(first[1])
    assert marks(served, "served:preload", OTHER="1")[1] not in (None, first[1])


def test_a_worker_starts_by_itself_if_forking_is_off_or_fails(served):
    assert marks(served, "served:preload", SPECPARITY_NO_FORK="1") == (False, None)
    assert marks(served, "served:broken_preload") == (False, None)


def test_a_missing_interpreter_is_a_usage_error():
    with pytest.raises(UsageError, match="no such interpreter"):
        Worker("/no/such/python", {})


def test_the_wire_builds_only_our_values():
    with pytest.raises(KeyError):
        wire.loads('{"Popen": {"args": "true"}}')

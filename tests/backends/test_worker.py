import contextlib
import io
import os
import signal
import subprocess
import sys
import textwrap
import time
import tracemalloc
import venv

import psutil
import pytest

from specparity.backends import Request, UsageError, wire
from specparity.backends.errors import EngineError
from specparity.backends.worker import client, forks, replies
from specparity.backends.worker.client import Worker
from specparity.backends.worker.patience import impatient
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
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        return [os.getpid(), child.pid, *([self.daemonise()] if sys.platform == "linux" else [])]

    def daemonise(self):
        orphan = ["sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"]
        return int(subprocess.check_output(orphan, start_new_session=True, env={"PATH": os.defpath}))

    def flood(self, where, data):
        frame = sys._getframe()
        while "replies" not in frame.f_locals:
            frame = frame.f_back
        descriptor = frame.f_locals["replies"].fileno() if where == "replies" else where
        while True:
            os.write(descriptor, data.encode() * 4096)

    def fork_and_return(self):
        return os.fork() and os.wait() and "parent"

    def sleep(self, seconds):
        time.sleep(seconds)
        return seconds

    def hang_at_exit(self):
        sys.stdout.flush = lambda: time.sleep(600)
        return os.getpid()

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

def stuck_preload():
    open(os.environ["PID_FILE"], "w").write(str(os.getpid()))
    time.sleep(600)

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


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_they_end(pids):
    deadline = time.monotonic() + 10
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert list(filter(is_alive, pids)) == []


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
    assert len(pids) >= 2
    assert_they_end(pids)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(("name", "kind"), [("SIGKILL", "crash"), ("SIGSTOP", "hang")])
def test_a_worker_that_is_killed_or_stopped_takes_its_offspring_along(worker, name, kind):
    pids = worker.call("leave_things_running", timeout=30)
    os.kill(pids[0], getattr(signal, name))
    with pytest.raises(EngineError) as caught:
        worker.call("echo", "x" * 10**6, timeout=0.3 if kind == "hang" else 30)
    assert caught.value.failure.kind == kind
    assert_they_end(pids)


def test_ending_a_worker_spares_the_others(worker, served, preload):
    pids = worker.call("leave_things_running", timeout=30)
    marks(served, preload)
    assert all(map(is_alive, pids))


@pytest.mark.parametrize(("where", "data"), [(1, "x"), (2, "x\n"), ("replies", "x"), ("replies", "x\n")])
def test_a_flood_without_end_is_a_hang_with_a_short_log(worker, where, data):
    with pytest.raises(EngineError) as caught:
        worker.call("flood", where, data, timeout=0.2)
    assert (caught.value.failure.kind, len(caught.value.failure.log) <= 40_000) == ("hang", True)


@pytest.mark.parametrize("data", ["\n\x1especparity 2 [\n", "\x1especparity 2 "], ids=["garbled", "endless"])
def test_a_flood_of_what_looks_like_replies_is_a_crash(worker, monkeypatch, data):
    monkeypatch.setattr(replies, "LARGEST_REPLY", 10**6)
    with pytest.raises(EngineError, match="garbled, or too large"):
        worker.call("flood", "replies", data, timeout=30)


def test_noise_on_the_reply_pipe_is_not_kept():
    answers = replies.frame(6, "late") + replies.frame(7, "first") + replies.frame(7, "again")
    stream = io.BytesIO(b"x" * 10**7 + answers)
    tracemalloc.start()
    found = list(replies.read_replies(stream, lambda: 7))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (found, peak < 10**6) == ([(7, b"first\n")], True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_an_engines_fork_does_not_answer(worker):
    assert worker.call("fork_and_return", timeout=10) == "parent"
    assert worker.call("sleep", 0, timeout=10) == 0


def test_a_worker_that_hangs_at_exit_is_ended(worker, monkeypatch):
    monkeypatch.setattr(client, "EXIT_SECONDS", 0.1)
    pid = worker.call("hang_at_exit", timeout=30)
    worker.close()
    assert_they_end([pid])


def test_a_worker_that_hangs_at_start_is_ended(served, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "CREATE_SECONDS", 0.3)
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(600)")
    before = set(psutil.Process().children())
    worker = Worker(None, {"PYTHONPATH": str(tmp_path)})
    started = set(psutil.Process().children()) - before
    with pytest.raises(UsageError, match="does not start"):
        worker.create("served:Served", served, ())
    assert {process.is_running() for process in started} == {False}


@pytest.mark.skipif(not forks.may_fork({}), reason="workers are not forked here")
def test_a_fork_server_that_hangs_is_ended_and_done_without(served, tmp_path, monkeypatch):
    monkeypatch.setattr(forks, "_IMPORT_SECONDS", 2)
    assert marks(served, "served:stuck_preload", PID_FILE=str(tmp_path / "pid")) == (False, None)
    assert_they_end([int((tmp_path / "pid").read_text())])


@pytest.mark.skipif(not forks.may_fork({}), reason="workers are not forked here")
@pytest.mark.parametrize("preload", ["os:getpid"])
def test_a_worker_outlives_the_server_that_forked_it(worker):
    forks._servers.popitem()[1].close()
    assert worker.call("sleep", 0.3, timeout=30) == 0.3


def test_impatience_grows_with_the_slowest_answer(worker):
    with impatient("spin", seconds=0.01):
        worker.call("sleep", 0.12, timeout=30)
        with pytest.raises(EngineError, match=r"no answer in [1-9]\d? s"):
            worker.call("spin", timeout=600)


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

"""The cache's size, and what other runs and their deaths do to it."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from specparity.backends import Setup, UsageError, cache_bound
from specparity.cases.tiny import store
from specparity.runner.cache import PlainCache

BLOCK = 4096
PRELUDE = f"""
import os, pathlib, sys
sys.path[:0] = {[str(Path(__file__).parent), str(Path(__file__).parents[1])]!r}
from {Path(__file__).stem} import *
store.Worker = Builder
"""


class Builder:
    """In place of the store's worker. Its models take ten blocks."""

    def __init__(self, *_):
        self.create = self.close = lambda *_: None

    def call(self, method, *arguments, timeout):
        if method in ("tiny_model", "noisy_copy"):
            Path(arguments[0], "weights").write_bytes(bytes(10 * BLOCK))
            if arguments[1] == "slow":
                pause()
        return "same"


def pause():
    print("paused", flush=True)
    sys.stdin.read()


def cache():
    return PlainCache("setup", list)


def models():
    root = Path(os.environ["SPECPARITY_CACHE_DIR"], "models")
    return store.ModelStore(root, Setup(backend="transformers", model=""))


def fill(count):
    own = cache()
    for number in range(count):
        own.put("x", "filler", number)


def size(root):
    files = (path for name in ("plain", "models") for path in (root / name).rglob("*") if path.is_file())
    return sum(-(-path.stat().st_size // BLOCK) for path in files)


@contextlib.contextmanager
def another_run(script):
    """It is killed at the end."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def _thirty_blocks(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECPARITY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("SPECPARITY_CACHE_GB", str(30.5 * BLOCK / 1e9))
    monkeypatch.setattr(store, "Worker", Builder)


def test_the_least_recently_used_results_go_first(tmp_path):
    own = cache()
    for name in ("read", "unread"):
        own.put(name, name)
    for path in (tmp_path / "plain").glob("*/*"):
        os.utime(path, (0, 0))
    fill(20)
    for path in (tmp_path / "plain").glob("*/*"):
        os.utime(path, (1, 1) if path.stat().st_mtime else (0, 0))
    own.get("read")
    for number in range(10):
        own.put("x", number)
    assert (own.get("read"), own.get("unread"), 20 <= size(tmp_path) <= 30) == ("read", None, True)


def test_a_lowered_bound_holds_at_the_next_run_and_for_a_cache_with_no_tally(tmp_path, monkeypatch):
    fill(25)
    monkeypatch.setenv("SPECPARITY_CACHE_GB", str(10 * BLOCK / 1e9))
    cache()
    assert 5 < size(tmp_path) <= 10
    (tmp_path / ".blocks").unlink()
    monkeypatch.setenv("SPECPARITY_CACHE_GB", str(5 * BLOCK / 1e9))
    cache()
    assert 0 < size(tmp_path) <= 5


@pytest.mark.parametrize(("model_count", "results", "most_walks"), [(0, 25, 0), (5, 24, 5)])
def test_the_cache_is_seldom_walked_even_if_models_in_use_fill_it(
    monkeypatch, model_count, results, most_walks
):
    fill(1)
    for number in range(model_count):
        models().resolve(f"tiny:{number}")
    walks, walk = [], cache_bound._results
    monkeypatch.setattr(cache_bound, "_results", lambda folder: walks.append(folder) or walk(folder))
    fill(results)
    assert (len(walks) <= most_walks, cache().get("filler", results - 1)) == (True, "x")


def test_a_model_stays_while_a_run_uses_it_and_no_longer():
    with another_run("print(models().resolve('tiny:llama')); pause()") as run:
        model = Path(run.stdout.readline().strip())
        os.utime(model, (0, 0))
        fill(60)
        assert (model / "weights").exists()
    fill(60)
    assert not model.exists()
    assert (Path(models().resolve("tiny:llama")), (model / "weights").exists()) == (model, True)


def test_two_runs_build_one_model_and_a_killed_build_is_cleared_away(tmp_path, monkeypatch):
    def half_built():
        return list(tmp_path.glob("models/.building-*/weights"))

    with another_run("models().resolve('tiny:slow')") as killed:
        killed.stdout.readline()
        with another_run("print(models().resolve('tiny:slow'))") as slower:
            slower.stdout.readline()
            monkeypatch.setitem(globals(), "pause", lambda: None)
            model = models().resolve("tiny:slow")
            assert len(half_built()) == 2
            assert slower.communicate()[0].strip() == model
    models().resolve("tiny:other")
    assert (half_built(), size(tmp_path)) == ([], 20)


def test_a_drafter_follows_the_weights_where_the_engine_has_no_fingerprint(tmp_path):
    weights = tmp_path / "weights"
    weights.write_text("old")
    before = models().noisy_copy(str(weights), "", 0.3)
    assert models().noisy_copy(str(weights), "", 0.3) == before
    weights.write_text("newer")
    assert models().noisy_copy(str(weights), "", 0.3) != before


def test_two_writers_and_their_sweeps_never_mix_results(tmp_path):
    script = """
        own = cache()
        pause()
        for turn in range(400):
            own.put(str(turn % 40) * 1000, turn % 40)
            assert own.get(turn * 7 % 40) in (None, str(turn * 7 % 40) * 1000)
    """
    with another_run(script) as first, another_run(script) as second:
        for run in (first, second):
            run.stdout.readline()
        for run in (first, second):
            run.stdin.close()
        assert (first.wait(), second.wait()) == (0, 0)
    assert 0 < size(tmp_path) <= 40


def test_a_kill_in_mid_write_leaves_the_old_result_and_in_time_nothing_else(tmp_path):
    script = """
        own = cache()
        own.put("x", "other")
        pathlib.Path.replace = lambda *_: pause()
        own.put("new", "key")
    """
    cache().put("old", "key")
    with another_run(script) as run:
        run.stdout.readline()
    assert cache().get("key") == "old"
    [leftover] = tmp_path.glob("plain/*/.writing-*")
    fill(40)
    assert leftover.exists()
    os.utime(leftover, (0, 0))
    fill(40)
    assert not leftover.exists()


def test_only_what_can_be_made_again_is_ever_removed(tmp_path):
    names = ("bundles/b/repro.py", "examples/ab/cd", "reruns/r.jsonl", "models/mine/w", "plain/ab/notes")
    for path in (tmp_path / name for name in names):
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(50 * BLOCK))
        os.utime(path, (0, 0))
    fill(60)
    assert [name for name in names if not (tmp_path / name).exists()] == []
    assert cache().get("filler", 59) == "x"


@pytest.mark.parametrize("text", ["20GB", "0", "-1", "nan"])
def test_a_bad_bound_is_named(monkeypatch, text):
    monkeypatch.setenv("SPECPARITY_CACHE_GB", text)
    with pytest.raises(UsageError, match="SPECPARITY_CACHE_GB takes a number of gigabytes"):
        cache()

import os
import sys
import time

import pytest

from specparity.backends import fingerprint
from specparity.backends.checkpoint import Checkpoint

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps no change time")


def write(path, content="old"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def change_by_stealth(path):
    """The same size and modification time. The loop is for a file system with a coarse clock."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.engine
@pytest.mark.parametrize("place", ["folder", "linked subfolder", "hub", "hub tokenizer"])
def test_changed_weights_at_the_same_path_are_seen(tmp_path, place):
    commit, repository = "a" * 40, tmp_path / "hub" / "models--some--model"
    write(repository / "refs" / "main", commit)
    snapshot, own = repository / "snapshots" / commit, tmp_path / "model"
    for config in (snapshot / "config.json", snapshot / "tokenizer_config.json", own / "config.json"):
        write(config, "{}")
    (tmp_path / "elsewhere").mkdir()
    (own / "shards").symlink_to(tmp_path / "elsewhere")
    (own / "loop").symlink_to(own)
    name, tokenizer, changed = {
        "folder": (str(own), None, own / "model.safetensors"),
        "linked subfolder": (str(own), None, tmp_path / "elsewhere" / "model.safetensors"),
        "hub": ("some/model", None, snapshot / "model.safetensors"),
        "hub tokenizer": (str(own), "some/model", snapshot / "tokenizer.json"),
    }[place]
    write(changed)
    checkpoint = Checkpoint(name, {"cache_dir": str(tmp_path / "hub"), "local_files_only": True}, tokenizer)
    before = checkpoint.fingerprint()
    assert checkpoint.fingerprint() == before
    change_by_stealth(changed)
    assert checkpoint.fingerprint() != before


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in (
        "an_engine/__init__.py",
        "an_engine/ops/_C.so",
        "a_module.py",
        "kernels-1.0.dist-info/RECORD",
    ):
        write(tmp_path / name)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def in_a_new_worker():
    fingerprint.note_imports_begin()
    return fingerprint.of_packages("an_engine", "a_module")


@pytest.mark.parametrize("name", ["an_engine/ops/_C.so", "a_module.py", "kernels-1.0.dist-info/RECORD"])
def test_another_build_with_the_same_version_is_seen(site, name):
    before = in_a_new_worker()
    write(site / "an_engine" / "__pycache__" / "ops.pyc")
    assert in_a_new_worker() == before
    change_by_stealth(site / name)
    assert in_a_new_worker() != before


def test_code_that_was_imported_before_a_change_does_not_pass_for_the_new(site):
    fingerprint.note_imports_begin()
    imported, source = time.time_ns(), site / "a_module.py"
    while source.stat().st_ctime_ns <= imported:
        change_by_stealth(source)
    assert fingerprint.of_packages("an_engine", "a_module") != in_a_new_worker()

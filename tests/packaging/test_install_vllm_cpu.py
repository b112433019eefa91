"""The installer's decisions, with the minutes of downloading and compiling left out."""

import importlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the installer is for Linux")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("install_vllm_cpu")


@pytest.fixture
def patches(script):
    return importlib.import_module("vllm_recipe.patches")


@pytest.fixture
def machine(script, monkeypatch, tmp_path_factory):
    """One that has everything."""
    module = importlib.import_module("vllm_recipe.machine")
    files = tmp_path_factory.mktemp("machine")
    (files / "cpuinfo").write_text("flags : sse2 avx avx2\n")
    (files / "Python.h").touch()
    monkeypatch.setattr(module, "CPU_INFO", files / "cpuinfo")
    monkeypatch.setattr(module, "python_headers", lambda: files)
    monkeypatch.setattr(module, "OLDEST_PYTHON", sys.version_info[:2])
    monkeypatch.setattr(module, "NEWEST_PYTHON", sys.version_info[:2])
    monkeypatch.setattr(module.platform, "machine", lambda: "x86_64")
    monkeypatch.setenv("CXX", sys.executable)
    return module


@pytest.fixture
def installs(script, machine, monkeypatch):
    folders = []

    def install(environment, release):
        folders.append(environment.folder)
        environment.python.parent.mkdir()
        environment.python.touch()

    monkeypatch.setattr(script, "install", install)
    return folders


@pytest.mark.parametrize(("options", "release"), [([], "0.32.0"), (["--release", "0.36.0"], "0.36.0")])
def test_it_installs_once_and_prints_only_the_interpreter(
    script, installs, tmp_path, monkeypatch, capsys, options, release
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    python = tmp_path / "specparity-dev" / f"vllm-{release}" / "bin" / "python"
    for _ in range(2):
        assert script.main(options) == 0
        out, err = capsys.readouterr()
        assert out == f"{python}\n"
        assert err.splitlines()[-1] == f"pytest --backend vllm --python {python}"
    assert len(installs) == 1


def test_a_new_recipe_or_a_moved_folder_is_installed_again(script, installs, tmp_path, monkeypatch):
    script.main([str(tmp_path / "a")])
    monkeypatch.setitem(script.RELEASES, "0.32.0", replace(script.DEFAULT, recipe=script.DEFAULT.recipe + 1))
    script.main([str(tmp_path / "a")])
    script.main([str((tmp_path / "a").rename(tmp_path / "b"))])
    assert [folder.name for folder in installs] == ["a", "a", "b"]


def test_an_interrupted_install_starts_over(script, installs, tmp_path):
    def interrupted(environment, release):
        environment.scratch.mkdir()
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(script, "install", interrupted)
        assert script.main([str(tmp_path)]) == 130
    assert script.main([str(tmp_path)]) == 0
    assert installs == [tmp_path]
    assert not (tmp_path / "scratch").exists()


def test_a_second_call_waits_for_the_first(script, installs, tmp_path, monkeypatch):
    finish, started, waiting = script.install, Event(), Event()

    def slow(environment, release):
        started.set()
        assert waiting.wait(10)
        finish(environment, release)

    monkeypatch.setattr(script, "install", slow)
    monkeypatch.setattr("vllm_recipe.folder.say", lambda message: waiting.set())
    with ThreadPoolExecutor() as pool:
        first = pool.submit(script.main, [str(tmp_path)])
        assert started.wait(10)
        assert (script.main([str(tmp_path)]), first.result()) == (0, 0)
    assert installs == [tmp_path]


@pytest.mark.parametrize("given", [".", "notes.txt"])
def test_what_is_not_ours_is_left_alone(script, installs, tmp_path, capsys, given):
    (tmp_path / "notes.txt").write_text("mine")
    assert script.main([str(tmp_path / given)]) == 2
    assert "Give a new or empty folder" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("missing", ["AVX2", "g++", "headers", "x86-64", "needs Python"])
def test_what_the_machine_lacks_is_named_first(script, machine, tmp_path, monkeypatch, capsys, missing):
    {
        "AVX2": lambda: machine.CPU_INFO.write_text("flags : sse2 avx\n"),
        "g++": lambda: monkeypatch.setenv("CXX", str(tmp_path / "absent")),
        "headers": (machine.python_headers() / "Python.h").unlink,
        "x86-64": lambda: monkeypatch.setattr(machine.platform, "machine", lambda: "aarch64"),
        "needs Python": lambda: monkeypatch.setattr(machine, "OLDEST_PYTHON", (4, 0)),
    }[missing]()
    assert script.main([str(tmp_path / "new")]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert missing in err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("patch", ["drop_onednn", "repair_slot_mapping", "repair_expand"])
def test_a_patch_that_does_not_apply_is_an_error(patches, tmp_path, patch):
    (tmp_path / "source").write_text("something else\n")
    with pytest.raises(patches.InstallError, match="matches 0 times"):
        getattr(patches, patch)(tmp_path / "source")


def test_the_slot_mapping_repair_lines_up_positional_arguments(patches, tmp_path):
    source = tmp_path / "stand_ins.py"
    lines = [
        "def stand_in(",
        "    block_size: int,",
        "    slot_mapping: list,",
        "    KV_CACHE_BLOCK_SIZE: int = 0,",
        "    BLOCKS_PER_KV_BLOCK: int = 1,",
        "    last: int = 0,",
        "):",
        "    if BLOCKS_PER_KV_BLOCK > 1:",
        "        raise NotImplementedError",
        "    return slot_mapping, block_size, last",
    ]
    source.write_text("\n".join(lines))
    patches.repair_slot_mapping(source)
    names = {}
    exec(source.read_text(), names)
    assert names["stand_in"]([], 16, 7) == ([], 16, 7)


@pytest.mark.parametrize(("stock", "expected"), [("", [0.5, 0.5, 1.0]), ("1", [9.0, 9.0, 9.0])])
def test_the_sampling_repair_fills_its_output_unless_turned_off(
    patches, tmp_path, monkeypatch, stock, expected
):
    torch = pytest.importorskip("torch")
    source = tmp_path / "stand_ins.py"
    source.write_text("def _expand_kernel_impl(*given):\n    pass\n\n\ndef other():\n    pass\n")
    patches.repair_expand(source)
    monkeypatch.setenv("SPECPARITY_VLLM_STOCK_EXPAND", stock)
    names = {"torch": torch}
    exec(source.read_text(), names)
    # Requests with two drafts, none and one. The last is greedy, so its temperature is replaced.
    output, temperatures, ends = torch.full((3,), 9.0), torch.tensor([0.5, 0.7, 0.0]), torch.tensor([2, 2, 3])
    names["_expand_kernel_impl"](output, temperatures, ends.int(), 0, 1, 8)
    assert output.tolist() == expected


def test_dev_py_passes_its_arguments_on():
    line = [sys.executable, ROOT / "dev.py", "vllm", "--jobs", "0"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 2
    assert "--jobs must be 1 or more" in result.stderr

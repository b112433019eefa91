"""What needs no server: GGUF files, flags and the installer."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from specparity.backends import Setup, Spec, UsageError
from specparity.backends.http.flags import as_flags
from specparity.backends.llama_cpp import settings
from specparity.backends.llama_cpp.builder import GgufBuilder
from specparity.backends.llama_cpp.model_file import ModelFile
from specparity.backends.llama_cpp.speculation import speculation_options
from support.commands import CHECKOUT


@pytest.mark.parametrize(
    ("name", "dtype", "options", "accelerated", "expected"),
    [
        ("llama", None, {}, False, "float32"),
        ("llama", None, {}, True, "float16"),
        ("llama", "auto", {}, False, "float16"),
        ("llama", "bfloat16", {}, False, "bfloat16"),
        ("llama", None, {"flash_attn": "on"}, False, "float16"),
        ("llama", None, {"cache_type_v": "q8_0"}, False, "quantised"),
        ("llama-f16", "float32", {}, False, "float16"),
        ("llama-q4_0", "float32", {}, False, "quantised"),
    ],
)
def test_the_coarsest_rounding_is_the_dtype(gguf_file, name, dtype, options, accelerated, expected):
    model = ModelFile(gguf_file(name))
    defaults = settings.model_defaults(Setup(backend="", model="", dtype=dtype, options=options), model)
    assert settings.dtype_in_use(defaults | options, model, accelerated=accelerated) == expected


@pytest.mark.parametrize(
    ("spec", "flags"),
    [
        (Spec(method="draft", k=2), "--spec-type draft-simple --spec-draft-n-max 2 --spec-draft-p-min 0"),
        (Spec(method="ngram-map-k", k=3), "--spec-type ngram-map-k --spec-ngram-map-k-size-m 3"),
        (Spec(method="draft-mtp"), "--spec-type draft-mtp"),
        (Spec(options={"--spec-default": True}), "--spec-default"),
    ],
)
def test_only_our_own_methods_get_defaults(spec, flags):
    assert as_flags(speculation_options(spec)) == flags.split()


def test_a_folder_stands_for_its_one_model_in_any_number_of_parts(gguf_file, tmp_path):
    files = {"m-00001-of-00002": "llama", "m-00002-of-00002": "llama-q8_0", "mmproj-m": "llama"}
    for stem, name in files.items():
        shutil.copy(gguf_file(name), tmp_path / f"{stem}.gguf")
    model = ModelFile(str(tmp_path))
    assert (model.path.stem, model.dtypes) == ("m-00001-of-00002", {"float32", "quantised"})
    shutil.copy(gguf_file(), tmp_path / "other.gguf")
    with pytest.raises(UsageError, match="several models"):
        ModelFile(str(tmp_path))


@pytest.mark.parametrize("length", [0, 3, 30, 3000])
def test_a_file_that_is_cut_off_is_a_usage_error(gguf_file, tmp_path, length):
    (tmp_path / "cut.gguf").write_bytes(Path(gguf_file()).read_bytes()[:length])
    with pytest.raises(UsageError, match="cut off"):
        ModelFile(str(tmp_path))


@pytest.mark.parametrize("error_rate", [0, 0.25, 1])
def test_a_noisy_copy_differs_in_that_share_of_its_output_rows(gguf_file, tmp_path, error_rate):
    target = gguf_file("llama-q4_0")
    GgufBuilder().noisy_copy(str(tmp_path), target, error_rate, {})
    reader = pytest.importorskip("gguf").GGUFReader
    old, new = ({t.name: t.data for t in reader(p).tensors} for p in (target, tmp_path / "model.gguf"))
    rows, moved = old.pop("output.weight"), new.pop("output.weight")
    # Tokens that the model never emits have rows of zeros, which are all alike.
    emitted = rows[:, :2].view("float16")[:, 0] != 0
    assert (rows != moved).any(axis=1)[emitted].mean() == pytest.approx(error_rate, abs=0.02)
    assert all((old[name] == new[name]).all() for name in old)


def test_the_installer_says_what_to_do_without_micromamba(tmp_path):
    command = [sys.executable, CHECKOUT / "scripts" / "install_llama_cpp.py", tmp_path / "new"]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, "no micromamba" in done.stderr) == (2, "", True)
    assert not (tmp_path / "new").exists()

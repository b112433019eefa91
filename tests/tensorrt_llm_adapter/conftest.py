import importlib
import json
import shutil
import sys

import pytest

from specparity.backends import Setup, preloading
from specparity.backends.tensorrt_llm.adapter import TensorRTLLMBackend
from support.trtllm import STAND_IN


@pytest.fixture
def release(monkeypatch):
    """Imports the stand-in afresh into this process, as a release and with its other switches."""

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "tensorrt_llm"]:
            del sys.modules[name]

    def load(name, **switches):
        forget()
        for key, value in {"release": name, **switches}.items():
            monkeypatch.setenv(f"STAND_IN_{key.upper()}", value)
        return importlib.import_module("tensorrt_llm")

    monkeypatch.syspath_prepend(STAND_IN)
    monkeypatch.setenv("TRTLLM_NO_USAGE_STATS", "1")
    yield load
    forget()


@pytest.fixture
def adapter(tiny_llama):
    """In this process, which costs no second import of torch."""

    def make(*start, model=tiny_llama, dtype=None, **options):
        backend = TensorRTLLMBackend(Setup(backend="tensorrt-llm", model=model, dtype=dtype, options=options))
        backend.describe()
        for spec in start:
            backend.start(spec)
        return backend

    return make


@pytest.fixture
def edited(tiny_llama, tmp_path):
    """A copy of the tiny model with other values in one of its files."""

    def copy(name, **values):
        path = shutil.copytree(tiny_llama, tmp_path / "edited") / name
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))
        return str(path.parent)

    return copy


@pytest.fixture
def _forked_workers(monkeypatch):
    """The real engine starts MPI when it is imported, and cannot be forked. The stand-in can."""
    monkeypatch.setattr(TensorRTLLMBackend, "preload", preloading.TRANSFORMERS)

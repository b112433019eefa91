import pytest

from specparity.backends import Setup
from specparity.cases.tiny.store import ModelStore
from support.real_sglang import sglang_python


@pytest.fixture(scope="session")
def python():
    return sglang_python()


@pytest.fixture(scope="session")
def tiny_llama(shared_folder, python):
    """Built by SGLang's interpreter, since ours need not have torch."""
    setup = Setup(backend="sglang", model="", python=python)
    return ModelStore(shared_folder / "cache" / "models", setup).resolve("tiny:llama")


@pytest.fixture(scope="session")
def setup(tiny_llama, python):
    return Setup(backend="sglang", model=tiny_llama, python=python, dtype="float32")

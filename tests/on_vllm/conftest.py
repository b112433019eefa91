import os

import pytest

from specparity.backends import Setup
from specparity.cases.tiny.store import ModelStore
from support.vllm_faults import PlantedFaults


@pytest.fixture(scope="session")
def vllm_python():
    if "SPECPARITY_TEST_VLLM" not in os.environ:
        pytest.skip("needs SPECPARITY_TEST_VLLM, the python that `python dev.py vllm` prints")
    return os.environ["SPECPARITY_TEST_VLLM"]


@pytest.fixture(scope="session")
def tiny_llama(shared_folder, vllm_python):
    """Built by vLLM's interpreter, since ours need not have torch."""
    setup = Setup(backend="vllm", model="", python=vllm_python)
    return ModelStore(shared_folder / "cache" / "models", setup).resolve("tiny:llama")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return PlantedFaults(tmp_path_factory.mktemp("planted"))

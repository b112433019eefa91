import os
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest

from specparity.backends import Setup
from specparity.backends.worker.forks import shared_imports
from specparity.cases.tiny.store import ModelStore
from support.commands import python_of

OLDER_RELEASES = {"4.45.2": "engine-4.45", "4.57.6": "engine-4.57"}


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One for all of xdist's workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def _isolated(shared_folder):
    with pytest.MonkeyPatch.context() as patch, shared_imports():
        patch.setenv("SPECPARITY_CACHE_DIR", str(shared_folder / "cache"))
        # Tiny models gain nothing from threads, and tests run side by side.
        patch.setenv("OMP_NUM_THREADS", "1")
        # Most tests read no issue.md. Those that do take this away.
        patch.setenv("SPECPARITY_NO_SNIPPET_RUNS", "1")
        patch.delenv("FORCE_COLOR", raising=False)
        yield


@pytest.fixture(autouse=True)
def _own_environment():
    """An adapter that a test calls directly sets variables, as it would in its worker."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def store(shared_folder):
    return ModelStore(shared_folder / "cache" / "models", Setup(backend="transformers", model=""))


@pytest.fixture(scope="session")
def tiny_llama(store):
    return store.resolve("tiny:llama")


@pytest.fixture(params=["current", *OLDER_RELEASES])
def python(request):
    """An interpreter for each supported release of transformers. None is our own."""
    if request.param == "current":
        return None
    if "SPECPARITY_TEST_ENGINES" not in os.environ:
        pytest.skip("older releases are installed by tox: python dev.py test")
    return python_of(Path(os.environ["SPECPARITY_TEST_ENGINES"], OLDER_RELEASES[request.param]))


def pytest_collection_modifyitems(items):
    if find_spec("transformers") is None:
        for item in items:
            if item.get_closest_marker("engine"):
                item.add_marker(pytest.mark.skip(reason="needs the transformers extra"))

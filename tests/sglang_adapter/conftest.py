import contextlib
import importlib

import pytest

from specparity.backends import Setup
from specparity.backends.sglang.adapter import SGLangBackend
from support.sglang_server import STAND_IN, SGLangServer


@pytest.fixture
def sglang(monkeypatch):
    """The stand-in, in this process."""
    monkeypatch.syspath_prepend(STAND_IN)
    return importlib.import_module("sglang")


@pytest.fixture
def started(sglang, tiny_llama):
    """Gives the adapter itself, started with a spec or None."""
    with contextlib.ExitStack() as stack:

        def start(spec, **options):
            backend = SGLangBackend(
                Setup(backend="sglang", model=tiny_llama, dtype="float32", options=options)
            )
            stack.callback(backend.stop)
            backend.describe()
            if spec is not None:
                backend.check_spec(spec)
            backend.start(spec)
            return backend

        yield start


@pytest.fixture
def serve(sglang, tiny_llama):
    """Gives the URL of a server with these arguments."""
    with contextlib.ExitStack() as stack:

        def url(**arguments):
            engine = sglang.Engine(**{"model_path": tiny_llama, "dtype": "float32", **arguments})
            return stack.enter_context(SGLangServer(engine)).url

        yield url

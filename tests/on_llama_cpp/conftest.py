import os
import shlex
from pathlib import Path

import pytest

from specparity.backends import Setup
from specparity.backends.llama_cpp.adapter import LlamaCppBackend


@pytest.fixture(scope="session")
def llama_server():
    if "SPECPARITY_TEST_LLAMA_SERVER" not in os.environ:
        pytest.skip("needs SPECPARITY_TEST_LLAMA_SERVER, the path that scripts/install_llama_cpp.py prints")
    return os.environ["SPECPARITY_TEST_LLAMA_SERVER"]


@pytest.fixture(scope="session")
def gguf_file(tmp_path_factory):
    """Gives the file of a tiny model, by its name."""
    pytest.importorskip("gguf")
    from specparity.backends.llama_cpp.tiny import write_tiny_model

    folder = tmp_path_factory.mktemp("gguf")

    def build(name="llama"):
        if not (path := folder / f"{name}.gguf").exists():
            write_tiny_model(path, name)
        return str(path)

    return build


@pytest.fixture(scope="module")
def plain(llama_server, gguf_file):
    """The adapter itself, started on the tiny model."""
    setup = Setup(backend="llama-cpp", model=gguf_file(), options={"llama_server": llama_server})
    backend = LlamaCppBackend(setup)
    backend.start(None)
    yield backend
    backend.stop()


@pytest.fixture
def wrapped(llama_server, tmp_path):
    """Gives a llama-server that first runs `script` if its arguments match the shell pattern `when`."""

    def wrap(when, script):
        path = Path(tmp_path, "llama-server")
        real = shlex.quote(llama_server)
        path.write_text(f'#!/bin/sh\nreal={real}\ncase "$*" in {when}) {script};; esac\nexec "$real" "$@"\n')
        path.chmod(0o755)
        return str(path)

    return wrap

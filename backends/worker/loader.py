"""The worker's entry point, run by path under the engine's interpreter.

Nothing of ours is installed there, and none of our folders may go on its import path: beside them
lie packages that would shadow the engine's own. So packages are mounted one by one, by location.
"""

import importlib
import importlib.util
import os
import socket
import sys
import types
from pathlib import Path

MINIMUM_PYTHON = (3, 10)


def mount(name: str, location: Path) -> None:
    """Import the package or single module at `location` as `name`."""
    source = location / "__init__.py" if location.is_dir() else location
    spec = importlib.util.spec_from_file_location(name, source)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def mount_backends() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    sys.modules["specparity"] = types.ModuleType("specparity")
    sys.modules["specparity"].__path__ = []
    mount("specparity.backends", here.parent)


def main() -> None:
    if sys.version_info < MINIMUM_PYTHON:
        sys.exit("specparity's worker needs Python 3.10 or later; this is " + sys.version.split()[0])
    mount_backends()
    if sys.argv[1:]:
        requests, preload = socket.socket(fileno=int(sys.argv[1])), sys.argv[2]
        del sys.argv[1:]
        importlib.import_module("specparity.backends.worker.forking").serve_forks(requests, preload, work)
    work()


def work() -> None:
    # Engines print to stdout and may read stdin, so our messages move to descriptors of their own.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    importlib.import_module("specparity.backends.worker.serve").serve(requests, replies, mount)


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":
    # A child that the engine spawned: it must not serve, but may have to unpickle our classes.
    mount_backends()

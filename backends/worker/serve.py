"""The worker's side: answers calls until its input ends."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, NoReturn

from .. import fingerprint, wire
from ..errors import UsageError, as_failure
from .replies import frame

_OF_THE_PROCESS = {"import_path": fingerprint.of_import_path, "newly_loaded": fingerprint.newly_loaded}


def serve(requests: IO[bytes], replies: IO[bytes], mount: Callable[[str, Path], None]) -> NoReturn:
    served: Any = None
    worker = os.getpid()

    def create(target: str, location: str, requires: Sequence[str], *arguments: object) -> list[str]:
        """Make the object that later calls go to, or list the modules that are missing."""
        nonlocal served
        missing = [name for name in requires if importlib.util.find_spec(name) is None]
        if not missing:
            module, _, name = target.partition(":")
            if not module.startswith("specparity.backends."):
                mount(module.partition(".")[0], Path(location))
            served = getattr(importlib.import_module(module), name)(*arguments)
        return missing

    def answer(method: str, arguments: Sequence[Any]) -> str:
        try:
            function = create if served is None else _OF_THE_PROCESS.get(method) or getattr(served, method)
            return wire.dumps(["value", function(*arguments)])
        except UsageError as error:
            return wire.dumps(["usage", str(error)])
        except Exception as error:
            return wire.dumps(["failure", as_failure(error)])

    for line in requests:
        number, method, arguments = wire.loads(line)
        reply = answer(method, arguments)
        if os.getpid() != worker:
            # A fork of the engine's has returned here, and would take calls that are meant for us.
            break
        replies.write(frame(number, reply))
        replies.flush()
    sys.stdout.flush()
    sys.stderr.flush()
    # An engine's threads and exit handlers can keep a finished interpreter alive for ever.
    os._exit(0)

"""For an adapter that needs its engine only when it is not given a server, and so cannot use `requires`."""

import importlib.util
import sys

from .worker.client import MissingModulesError, missing_engine


def require_modules(backend: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise missing_engine(MissingModulesError(missing, sys.executable), backend)

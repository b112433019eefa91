"""The command line, with the scripted backend: `python -m support.scripted_cli`. Also a pytest plugin."""

from specparity.backends.registry import BUILT_IN
from specparity.cli import main

BUILT_IN["scripted"] = "support.scripted_engine:ScriptedBackend"

if __name__ == "__main__":
    main()

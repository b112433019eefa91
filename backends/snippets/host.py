"""Runs a snippet in a worker, under the engine's interpreter."""

import importlib
import os
import runpy
import traceback
from pathlib import Path
from typing import Any

from ..standalone import Json

SCRIPT = "snippet.py"


class SnippetHost:
    def recipe(self, reader: str, model: str, drafter: str | None) -> Any:
        module, _, name = reader.partition(":")
        return getattr(importlib.import_module(module), name)(model, drafter)

    def run(self, folder: str) -> Json:
        """Empty if it passes. It has both sides only if it ends in its own assertion."""
        before = Path.cwd()
        os.chdir(folder)
        try:
            runpy.run_path(SCRIPT, run_name="__main__")
        except (Exception, SystemExit) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            is_own = isinstance(error, AssertionError) and frame.f_code.co_filename == SCRIPT
            sides = {side: frame.f_locals[side] for side in ("plain", "speculative")} if is_own else {}
            return {"message": f"{type(error).__name__}: {error}", **sides}
        finally:
            os.chdir(before)
        return {}

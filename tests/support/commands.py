"""Runs the command line as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

SPECPARITY = [sys.executable, "-m", "specparity"]
CHECKOUT = Path(__file__).parents[2]
#: Plants faults inside the real engine: see the file there.
PLANTED = {"PYTHONPATH": str(Path(__file__).with_name("planted"))}


def specparity(*arguments, **options):
    return subprocess.run([*SPECPARITY, *map(str, arguments)], capture_output=True, text=True, **options)


def write_cases(path, *cases):
    path.write_text("".join(json.dumps(case) + "\n" for case in cases))
    return path


def python_of(environment):
    return Path(environment, "Scripts/python.exe" if os.name == "nt" else "bin/python")

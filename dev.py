"""Runs specparity or its tests from a bare clone, in an environment that it makes.

python dev.py run [OPTIONS]     specparity run, with the transformers backend (in .venv)
python dev.py test [OPTIONS]    lint and tests, through tox (in .tox); the options are tox's
python dev.py vllm [DIR]        sets up vLLM for this CPU, and prints the python to give to --python
python dev.py sglang [DIR]      the same for SGLang
"""

from __future__ import annotations

import hashlib
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
CONSTRAINTS = ROOT / "constraints.txt"


def environment(folder: Path, *requirements: str) -> Path:
    """The environment's interpreter. It installs again only when the requirements have changed."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    recipe = repr(requirements).encode() + (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes()
    wanted, stamp = hashlib.sha256(recipe).hexdigest(), folder / ".installed"
    if python.exists() and stamp.is_file() and stamp.read_text() == wanted:
        return python
    print(f"Installing into {folder}. This happens once.", file=sys.stderr)
    if not python.exists():
        venv.create(folder, with_pip=True)
    install = [str(python), "-m", "pip", "install", "-qq", "-c", str(CONSTRAINTS), *requirements]
    if subprocess.call(install, stdout=sys.stderr):
        fail(f"pip could not install into {folder}; its reasons are above.")
    stamp.write_text(wanted)
    return python


def fail(message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(2)


def main(arguments: list[str]) -> int:
    command, options = arguments[:1], arguments[1:]
    if command == ["run"]:
        python = environment(ROOT / ".venv", "-e", f"{ROOT}[transformers]", "pytest")
        line = [str(python), "-m", "specparity", "run", *options]
    elif command == ["test"]:
        python = environment(ROOT / ".tox" / "tox-itself", "tox>=4")
        line = [str(python), "-m", "tox", "run", "-c", str(ROOT / "tox.ini"), *options]
    elif command in (["vllm"], ["sglang"]):
        line = [sys.executable, str(ROOT / "scripts" / f"install_{command[0]}_cpu.py"), *options]
    else:
        print(__doc__, file=sys.stderr)
        return 0 if command in (["-h"], ["--help"]) else 2
    if os.name != "nt":
        os.execv(line[0], line)
    # Ctrl-C reaches the child too, which needs time to print what it has.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(line)


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        fail("specparity needs Python 3.10 or later.")
    sys.exit(main(sys.argv[1:]))

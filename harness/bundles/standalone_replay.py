"""No short script can decide this finding, so this one has `specparity replay` do it.

It exits 1 while the fault is there, 0 once it is gone, and 2 when it cannot tell, as without specparity.
"""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> None:
    beside = importlib.util.find_spec("specparity") is not None
    program = [sys.executable, "-m", "specparity"] if beside else [shutil.which("specparity") or ""]
    # A broken install also exits 1, which would pass for the fault.
    if not program[0] or subprocess.run([*program, "--version"], capture_output=True).returncode:
        print("This finding needs specparity. Install it, and run: specparity replay .", file=sys.stderr)
        sys.exit(2)
    command = [*program, "replay", str(Path(__file__).resolve().parent), "--python", sys.executable]
    with tempfile.TemporaryDirectory() as elsewhere:
        status = subprocess.run(command, cwd=elsewhere).returncode
    sys.exit(status if status in (0, 1) else 2)


if __name__ == "__main__":
    main()

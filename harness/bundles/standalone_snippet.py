"""Shows a fault of speculative decoding. Run it with the Python that has the engine.

Exits 1 while the fault is there, 0 once it is gone, and 2 when it cannot run or cannot tell.
"""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from specparity.backends.standalone import FILLED_IN

# The snippet of issue.md, as a function.
compare = ENV = WITHHELD = TIMEOUT = ERROR = FILLED_IN
# From the child. An engine that dies or raises gives any other status.
FAULT, GONE = 11, 10
VERDICTS = ("The fault is gone.", "FAULT: the two sides differ.", "CANNOT TELL: it fails in another way.")


def child() -> None:
    try:
        compare()
    except AssertionError as error:
        print(error, flush=True)
        os._exit(FAULT if str(error).startswith("\nplain:") and ERROR in str(error) else 2)
    os._exit(GONE)


def main() -> None:
    script = Path(__file__).absolute()
    command = [sys.executable, str(script), "--child"]
    process = subprocess.Popen(command, cwd=script.parent, env=os.environ | ENV, start_new_session=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        process.wait(TIMEOUT)
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
    status = {GONE: 0, FAULT: 1}.get(process.returncode, 2)
    if status == 0 and (unset := [name for name in WITHHELD if name not in os.environ]):
        print(f"CANNOT TELL: it was found with {unset!a} set.")
        sys.exit(2)
    print(VERDICTS[status])
    sys.exit(status)


if __name__ == "__main__":
    child() if "--child" in sys.argv else main()

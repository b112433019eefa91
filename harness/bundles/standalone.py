"""Shows a fault of speculative decoding. Run it with the Python that has the engine.

Exits 1 while the fault is there, 0 once it is gone, and 2 when it cannot run or cannot tell.
"""

import contextlib
import faulthandler
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from specparity.backends.standalone import FILLED_IN, WAVES, Json, give_up

# The adapter's part, as backends/repro.py describes it.
start = generate = FILLED_IN
# The finding, and the two functions that it needs of standalone_checks.py.
ENV = UNSET = WITHHELD = ALONE = INDEX = TRIES = DOUBT = TIMEOUTS = START_TIMEOUT = FILLED_IN
observe = check = FILLED_IN


def play(side: str, folder: str, tries: str) -> None:
    """Notes each different output of the failing request."""
    faulthandler.dump_traceback_later(START_TIMEOUT, exit=True)
    engine, outputs = start(side == "speculative"), []
    to_score = json.loads(Path(folder, "speculative").read_bytes()) if side == "plain" else []

    def send_all() -> Json:
        for wave, seconds in zip(WAVES, TIMEOUTS, strict=True):
            faulthandler.dump_traceback_later(seconds, exit=True)
            replies = generate(engine, wave)
        faulthandler.dump_traceback_later(START_TIMEOUT, exit=True)
        return dict(replies[INDEX])

    for _ in range(int(tries)):
        output = observe(engine, dict if ALONE and side == "plain" else send_all, to_score)
        if output not in outputs:
            outputs.append(output)
    Path(folder, side).write_text(json.dumps(outputs))


def run(side: str, folder: str, tries: int) -> list[Json]:
    """In a process of its own, since an engine can crash or hang."""
    script, notes = Path(__file__).absolute(), Path(folder, side)
    notes.unlink(missing_ok=True)
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        child = subprocess.Popen(
            [sys.executable, "-u", str(script), side, folder, str(tries)],
            cwd=script.parent,
            env={name: value for name, value in os.environ.items() if name not in UNSET} | ENV,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
        try:
            status = child.wait()
        finally:
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()
        file.seek(0)
        log = file.read()
    if status == 0 and notes.exists():
        outputs: list[Json] = json.loads(notes.read_bytes())
        for output in (output for output in outputs if "ids" in output):
            print(f"{side:>11}: {output['ids']} {output['text']!a}")
        return outputs
    print(f"{side}:", *(ascii(line)[1:-1] for line in log.splitlines()[-30:]), sep="\n  ")
    if side == "plain" or status == 2:
        give_up(f"The {side} side gave no output.")
    notes.write_text("[]")
    return [{"failure": "raises" if status == 3 else "hangs" if "Timeout (" in log else "dies", "log": log}]


def find_fault(folder: str) -> str | None:
    """A fault that is still there mostly shows at once. One that does not may be intermittent."""
    passed: list[Json] = []
    for tries in filter(None, (1, TRIES - 1)):
        outputs = run("speculative", folder, tries)
        if all(output in passed for output in outputs):
            continue
        (plain,) = [{}] if "counts" in outputs[0] else run("plain", folder, 1)
        for output in outputs:
            if found := check(plain, output):
                return str(found)
        passed += outputs
    return None


def main() -> None:
    if len(sys.argv) == 4:
        # os._exit, because an engine's threads can keep a finished process alive.
        try:
            play(*sys.argv[1:])
        except SystemExit as stop:
            os._exit(2 if stop.code == 2 else 1)
        except Exception:
            traceback.print_exc()
            os._exit(3)
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory() as folder:
            found = find_fault(folder)
    except Exception:
        give_up(traceback.format_exc())
    unset = [name for name in WITHHELD if name not in os.environ]
    if not found and (unset or DOUBT):
        give_up("The fault did not show. " + (f"It was found with {unset!a} set." if unset else DOUBT))
    print(f"FAULT: {found}" if found else f"The fault is gone. Tries: {TRIES}.")
    sys.exit(1 if found else 0)


if __name__ == "__main__":
    main()

"""Peak memory and CPU time of `specparity acceptance` on a large log: python benchmarks/logs.py [GB]"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

_FIGURES = (
    b"(APIServer pid=1) INFO 07-07 18:24:02 [metrics.py:101] SpecDecoding metrics: Mean acceptance length: "
    b"2.20, Accepted: 1200 tokens, Drafted: 2000 tokens, Per-position acceptance rate: 0.700, 0.500, "
    b"Avg Draft acceptance rate: 60.0%\n"
)
_ACCESS = b'(APIServer pid=1) INFO:     10.0.0.7:58344 - "POST /v1/chat/completions HTTP/1.1" 200 OK\n'
# Ten seconds of a server that answers ten requests a second.
_INTERVAL = _ACCESS * 100 + _FIGURES


def main() -> None:
    intervals = int(float(sys.argv[1] if sys.argv[1:] else 1) * 1e9 / len(_INTERVAL))
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "server.log")
        with log.open("wb") as file:
            file.writelines(_INTERVAL for _ in range(intervals))
        command = [sys.executable, "-m", "specparity", "acceptance", str(log), "--json"]
        (run,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["runs"]
    if run["drafted"] != 2000 * intervals:
        sys.exit(f"Counted {run['drafted']:,} drafted tokens of {2000 * intervals:,}.")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{intervals * len(_INTERVAL) / 1e9:.2f} GB, {intervals:,} lines of figures: "
        f"{peak / 1e6:.0f} MB at the peak, {usage.ru_utime + usage.ru_stime:.0f} s of CPU"
    )


if __name__ == "__main__":
    main()

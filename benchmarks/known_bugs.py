"""How often `fuzz` finds the recorded transformers bugs, given only their models.

python benchmarks/known_bugs.py PYTHON... [--budget SECONDS] [--seeds N]

Each PYTHON has a release of transformers and no specparity. A bug is sought under the first one that has it.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.known_bugs import RECORDS, build_model


def release_of(python):
    code = "from importlib.metadata import version; print(version('transformers'))"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def is_the_bug(finding, record, shared_model):
    """The same verdict from the same kind of request. Records that share a model differ in their method."""
    case, wanted = finding["case"], record["case"]
    same_method = finding["spec"].startswith(record["spec"]["method"]) or not shared_model
    same_request = not case.get("options") and ("stop" in case) == ("stop" in wanted)
    return finding["kind"] == record["kind"] and same_request and same_method


def repro_status(finding, python, folder):
    moved = shutil.move(finding["bundle"], tempfile.mkdtemp(dir=folder))
    return subprocess.run([python, str(Path(moved, "repro.py"))], capture_output=True, check=False).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+")
    parser.add_argument("--budget", default="120")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    releases = {python: release_of(python) for python in arguments.pythons}
    searches = defaultdict(dict)
    for name, record in RECORDS.items():
        failing = [python for python, release in releases.items() if release in record["transformers"]]
        if failing and record["kind"] != "identical":
            searches[failing[0], json.dumps(record["target"])][name] = record
    for (python, target), records in searches.items():
        with tempfile.TemporaryDirectory() as folder:
            model = build_model(json.loads(target), Path(folder, "model"))
            for seed in range(1, arguments.seeds + 1):
                line = [sys.executable, "-m", "specparity", "fuzz", "--json", "--no-cache", "--out", folder]
                line += [
                    "--model",
                    model,
                    "--python",
                    python,
                    "--budget",
                    arguments.budget,
                    "--seed",
                    str(seed),
                ]
                report = json.loads(subprocess.run(line, capture_output=True, check=False).stdout)
                for name, record in records.items():
                    found = [f for f in report["findings"] if is_the_bug(f, record, len(records) > 1)]
                    outcome = "not found"
                    if found:
                        tokens, status = (
                            len(found[0]["case"]["prompt_ids"]),
                            repro_status(found[0], python, folder),
                        )
                        outcome = f"{tokens} prompt tokens, repro.py exits {status}"
                    causes = [f"{f['kind']}/{f['cause'][:24]}" for f in report["findings"]]
                    print(f"{name}, seed {seed}: {outcome}; all findings: {', '.join(causes)}", flush=True)


if __name__ == "__main__":
    main()

"""The oracle against the engines' own checks: `specparity selftest` in two dtypes, as one table.

What is done is kept in FOLDER and not run again, so it can be stopped, and its parts can run side by side.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

from specparity.backends.reference.faults.catalogue import FAULTS
from specparity.cli.commands.selftest import selftest
from specparity.options import DEFAULT_MODEL
from specparity.runner.progress import Progress
from specparity.selftest.rivals import RIVALS
from specparity.selftest.selftest import NO_FAULT, SelfTest

DTYPES = ("float32", "bfloat16")
PARTS = ("tuning", "rest", "transformers", "vllm")
WITHOUT = {
    "specparity with no float32 rerun": ("float32",),
    "`run` alone, on those suites: no `--drift`, no `compare`": ("drift", "compare"),
}
NAMES = {
    "screen": "`run --screen` alone",
    "exact_match": "exact match",
    "match_rate": "two thirds of the texts match",
    "similarity": "text similarity of 0.8",
    "top_n": "top 5 at the first mismatch",
}
Rows = list[dict[str, Any]]


class Part(Progress):
    """One selftest, saved before each fault, so that it goes on from where it was stopped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._kept = json.loads(path.read_bytes()) if path.exists() else {"faults": [], "clean": []}

    def finish(self, names: list[str], arguments: list[str]) -> None:
        done = {row["fault"] for row in self._kept["faults"]}
        done |= {row["spec"].partition(", ")[2] or NO_FAULT for row in self._kept["clean"]}
        if faults := [f"--fault={name}" for name in names if name not in done]:
            self._test = SelfTest(selftest.make_context("selftest", [*arguments, *faults]).params, self)
            self._test.finish()
            self._save()

    def doing(self, activity: str, *, brief: bool = False) -> None:
        if not brief:
            print(time.strftime("%X"), activity, file=sys.stderr, flush=True)
        if "] Planting " in activity:
            self._save()

    def _save(self) -> None:
        found = self._test.summary.to_dict()
        found |= {key: self._kept[key] + found[key] for key in ("faults", "clean")}
        self._path.write_text(json.dumps(found) + "\n", encoding="utf-8")


def faults_of(part: str) -> list[str]:
    tuning = [fault.name for fault in FAULTS.values() if fault.family and not fault.held_out]
    # The rest are the held-out faults, the controls and the reference decoder's clean runs.
    names = {"tuning": tuning, "rest": [NO_FAULT, *(name for name in FAULTS if name not in tuning)]}
    return names.get(part, [NO_FAULT])


def arguments_of(part: str, vllm: str) -> list[str]:
    engines = {
        # It decodes one request at a time.
        "transformers": ["--backend=transformers", "--max-tokens=24"],
        "vllm": ["--backend=vllm", f"--python={vllm}", "--spec=ngram", "--spec=ngram:k=2"],
    }
    return engines.get(part, [])


def share(rows: Rows, counts: Callable[[dict[str, Any]], object]) -> str:
    return f"{sum(bool(counts(row)) for row in rows)} of {len(rows)}"


def ratio(rows: Rows, part: str, whole: str) -> str:
    some, every = (sum(row[key] for row in rows) for key in (part, whole))
    return f"{some} of {every} ({some / max(every, 1):.0%})"


def caught(faults: Rows) -> Iterator[tuple[str, str]]:
    yield "specparity", share(faults, lambda row: row["caught_as"])
    for name, unused in WITHOUT.items():
        yield name, share(faults, lambda row, unused=unused: row["caught_as"] and row["needed"] not in unused)
    for key, name in NAMES.items():
        yield name, share(faults, lambda row, key=key: key in row["also_caught_by"])
    costs = [row["tokens"] for row in faults if row["caught_as"]]
    yield "tokens for a catch, median", f"{median(costs or [0]):,.0f}"
    yield "first wrong token exact, of failing cases", ratio(faults, "located", "failing")
    yield "the same, of all cases with a changed token", ratio(faults, "located", "changed")
    named = [row for row in faults if row["right_family"] is not None]
    yield "family right, of those named", share(named, lambda row: row["right_family"])


def alarmed(clean: Rows) -> Iterator[tuple[str, str]]:
    for backend in dict.fromkeys(row["backend"] for row in clean):
        yield f"cases on {backend}", str(sum(row["cases"] for row in clean if row["backend"] == backend))
    yield "cases undecided", str(sum(row["undecided"] for row in clean))
    yield "runs failed by specparity", share(clean, lambda row: row["false_alarms"])
    for key in RIVALS:
        yield f"runs failed by {NAMES[key]}", share(clean, lambda row, key=key: key in row["also_alarmed"])


def table(title: str, folder: Path, key: str, figures: Callable[[Rows], Iterator[tuple[str, str]]]) -> str:
    columns = {}
    for dtype in DTYPES:
        rows = [
            row
            for path in sorted(folder.glob(f"{dtype}-*.json"))
            for row in json.loads(path.read_bytes())[key]
        ]
        for held_out in (False, True):
            own = [row for row in rows if row["held_out"] == held_out]
            columns[f"{dtype}, held out" if held_out else dtype] = dict(figures(own))
    names = dict.fromkeys(name for column in columns.values() for name in column)
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(column.get(name, "") for column in columns.values())] for name in names]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument(
        "--vllm", metavar="PYTHON", default=sys.executable, help="the interpreter that has vLLM"
    )
    parser.add_argument("--dtype", nargs="*", choices=DTYPES, default=DTYPES)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for dtype in given.dtype:
        for part in given.parts:
            arguments = [f"--model={given.model}", f"--dtype={dtype}", *arguments_of(part, given.vllm)]
            Part(given.folder / f"{dtype}-{part}.json").finish(faults_of(part), arguments)
    print(table("Faults caught", given.folder, "faults", caught), end="\n\n")
    print(table("Clean runs", given.folder, "clean", alarmed))


if __name__ == "__main__":
    main()

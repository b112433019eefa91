"""The default run against the planted faults: `specparity selftest` in each dtype, as tables.

What is done is kept in FOLDER and not run again, so it can be stopped, and its shares can run side by side.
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
from specparity.runner.progress import Progress
from specparity.selftest.rivals import RIVALS
from specparity.selftest.selftest import NO_FAULT, SelfTest

DTYPES = ("float32", "bfloat16")
PARTS = ("reference", "transformers", "vllm")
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


def arguments_of(part: str, vllm: str) -> list[str]:
    return [f"--backend={part}", *([f"--python={vllm}"] if part == "vllm" else [])]


def share(rows: Rows, counts: Callable[[dict[str, Any]], object]) -> str:
    return f"{sum(bool(counts(row)) for row in rows)} of {len(rows)}"


def ratio(rows: Rows, part: str, whole: str) -> str:
    some, every = (sum(row[key] for row in rows) for key in (part, whole))
    return f"{some} of {every} ({some / max(every, 1):.0%})"


def caught(rows: Rows) -> Iterator[tuple[str, str]]:
    faults = [row for row in rows if row["family"] != "drafter"]
    yield "the default run", share(faults, lambda row: row["caught_as"])
    yield "with no float32 rerun", share(faults, lambda row: row["caught_as"] and not row["needed"])
    for key, name in NAMES.items():
        yield name, share(faults, lambda row, key=key: key in row["also_caught_by"])
    costs = [row["tokens"] for row in faults if row["caught_as"]]
    yield "tokens for a catch, median", f"{median(costs or [0]):,.0f}"
    yield "first wrong token exact, of failing cases", ratio(faults, "located", "failing")
    yield "the same, of all cases with a changed token", ratio(faults, "located", "changed")
    named = [row for row in faults if row["right_family"] is not None]
    yield "family right, of those named", share(named, lambda row: row["right_family"])
    yield "stage right", share(faults, lambda row: row["named_stage"] and row["named_stage"] == row["stage"])
    yield "stage wrong", share(faults, lambda row: row["named_stage"] not in (None, row["stage"]))
    drafters = [row for row in rows if row["family"] == "drafter"]
    yield "poor drafters, by the default run", share(drafters, lambda r: r["caught_as"] and not r["needed"])
    yield "poor drafters, by it or by `compare`", share(drafters, lambda row: row["caught_as"])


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
        paths = sorted(folder.glob(f"{dtype}-*.json"))
        if rows := [row for path in paths for row in json.loads(path.read_bytes())[key]]:
            columns[dtype] = dict(figures(rows))
    names = dict.fromkeys(name for column in columns.values() for name in column)
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(column.get(name, "") for column in columns.values())] for name in names]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="tiny:llama")
    parser.add_argument(
        "--vllm", metavar="PYTHON", default=sys.executable, help="the interpreter that has vLLM"
    )
    parser.add_argument("--dtype", nargs="*", choices=DTYPES, default=DTYPES)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--share", nargs=2, type=int, default=(1, 1), metavar=("I", "N"), help="the Ith of N")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for dtype in given.dtype:
        for part in given.parts:
            arguments = [f"--model={given.model}", f"--dtype={dtype}", *arguments_of(part, given.vllm)]
            names = [NO_FAULT, *(FAULTS if part == "reference" else ())]
            share, shares = given.share
            Part(given.folder / f"{dtype}-{part}-{share}.json").finish(names[share - 1 :: shares], arguments)
    print(table("Faults caught", given.folder, "faults", caught), end="\n\n")
    print(table("Clean runs", given.folder, "clean", alarmed))


if __name__ == "__main__":
    main()

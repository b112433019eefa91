"""The default run against mutants of the speculation code of transformers and vLLM.

Rows are kept in FOLDER and not run again, so it can be stopped, and the two engines can run side by side.
With no count, it only prints the tables.
"""

import argparse
import hashlib
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mutation.sides import VARIABLES
from mutation.stages import true_stage
from mutation.targets import SETUPS
from mutation.trials import LOWER_ACCEPTANCE, NOTHING, OTHER_DRAFTS, VISIBLE, Trials

from specparity.backends.worker import forks
from specparity.config import make_config
from specparity.files import write_atomically

RULES = {
    "exact_match": "exact match",
    "match_rate": "two thirds of the texts match",
    "similarity": "text similarity of 0.8",
}
Row = dict[str, Any]


def draw(purpose: str, mutant: str) -> int:
    return int(hashlib.sha256(f"{purpose}:{mutant}".encode()).hexdigest(), 16)


def is_unseen(mutant: str) -> bool:
    """No option changes which they are."""
    return draw("unseen", mutant) % 3 == 0


def read_rows(path: Path) -> dict[str, Row]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {row["mutant"]: row for row in map(json.loads, lines)}


class SavedRows:
    def __init__(self, path: Path) -> None:
        self._path, self._lock, self.rows = path, threading.Lock(), read_rows(path)

    def put(self, row: Row) -> None:
        with self._lock:
            if row != self.rows.get(row["mutant"]):
                self.rows[row["mutant"]] = row
                write_atomically(
                    self._path, "".join(json.dumps(r) + "\n" for _, r in sorted(self.rows.items()))
                )
                say(json.dumps(row))


def run_engine(engine: str, count: int, given: argparse.Namespace) -> None:
    """Its setups run side by side."""
    saved = SavedRows(given.folder / f"mutants-{engine}.jsonl")

    def load(setup: str) -> Trials:
        model, spec = setup.split()
        python = given.vllm_python if engine == "vllm" else None
        config = make_config(
            backend=engine, model=model, specs=[spec], python=python, env=VARIABLES, cache=False
        )
        trials = stack.enter_context(Trials(config))
        if given.passes:
            trials.run_unmutated()
            found = [(f.kind, f.known_bug and f.known_bug.id) for f in trials.healthy.findings]
            say(f"{engine} {trials.version}, {setup}: {len(trials.healthy.results)} cases, unmutated {found}")
        return trials

    def setup_of(mutant: str) -> str:
        reaching = [name for name, trials in setups.items() if mutant in trials.mutants]
        return reaching[draw("setup", mutant) % len(reaching)]

    def run_setup(setup: str) -> None:
        # The costly runs, which go to their end, come last.
        for effects in (VISIBLE, (LOWER_ACCEPTANCE,), (OTHER_DRAFTS, NOTHING))[: given.passes] or [()]:
            for mutant in (mutant for mutant in mutants if setup_of(mutant) == setup):
                row = saved.rows.get(mutant, {"mutant": mutant, "setup": setup})
                saved.put(try_mutant(setups[setup], row, effects))
        setups[setup].close()

    with ExitStack() as stack, forks.shared_imports(), ThreadPoolExecutor() as threads:
        setups = dict(zip(SETUPS[engine], threads.map(load, SETUPS[engine]), strict=True))
        every = {mutant for trials in setups.values() for mutant in trials.mutants}
        say(f"{len(every)} mutants are on lines that the workload runs")
        drawn = sorted(every, key=lambda mutant: draw(f"order {given.seed}", mutant))[:count]
        saved.rows = {mutant: row for mutant, row in saved.rows.items() if mutant in every}
        mutants = [mutant for mutant in drawn if given.unseen or not is_unseen(mutant)]
        list(threads.map(run_setup, setups))


def try_mutant(trials: Trials, row: Row, effects: tuple[str, ...]) -> Row:
    mutant = row["mutant"]
    if "effect" not in row:
        row = row | {"effect": trials.effect(mutant)}
    if row["effect"] in effects and "caught_as" not in row:
        row = row | trials.default_run(mutant)
        row["rules"] = sorted(trials.rivals(mutant)) if row["effect"] in VISIBLE else []
    return row


def say(text: str) -> None:
    print(time.strftime("%X"), text, file=sys.stderr, flush=True)


def share(rows: list[Row], counts: Callable[[Row], object]) -> str:
    part = sum(bool(counts(row)) for row in rows)
    return f"{part} of {len(rows)}" + (f" ({part / len(rows):.0%})" if rows else "")


def figures(rows: list[Row]) -> Iterator[tuple[str, str]]:
    visible = [row for row in rows if row["effect"] in VISIBLE and "caught_as" in row]
    silent = [row for row in visible if row["effect"] not in ("crash", "hang")]
    yield "mutants", str(len(rows))
    yield "visible", str(sum(row["effect"] in VISIBLE for row in rows))
    yield "**visible, and caught by the default run**", share(visible, lambda row: row["caught_as"])
    yield "of those caught, by a crash", str(sum(row["caught_as"] == "crash" for row in visible))
    for rule, name in RULES.items():
        yield f"caught by {name}", share(visible, lambda row, rule=rule: rule in row["rules"])
    yield "**visible with no crash or hang, and caught**", share(silent, lambda row: row["caught_as"])
    for rule, name in RULES.items():
        yield f"the same, by {name}", share(silent, lambda row, rule=rule: rule in row["rules"])
    for name, own in (("caught", visible), ("caught with no crash or hang", silent)):
        caught = [row for row in own if row["caught_as"]]
        yield f"{name}: stage right", share(caught, lambda row: row["stage"] == true_stage(row["mutant"]))
        yield (
            f"{name}: stage wrong",
            share(caught, lambda r: r["stage"] not in (None, true_stage(r["mutant"]))),
        )
    for effect in (LOWER_ACCEPTANCE, OTHER_DRAFTS, NOTHING):
        own = [row for row in rows if row["effect"] == effect]
        tried = [row for row in own if "caught_as" in row]
        caught = sum(bool(row["caught_as"]) for row in tried)
        yield (
            f"not visible: {effect}",
            f"{len(own)}" + (f"; {caught} of {len(tried)} run fail" if tried else ""),
        )


def table(folder: Path) -> str:
    groups = {engine: list(read_rows(folder / f"mutants-{engine}.jsonl").values()) for engine in SETUPS}
    rows = [row for group in groups.values() for row in group]
    groups = {
        "all": rows,
        "seen": [row for row in rows if not is_unseen(row["mutant"])],
        "unseen third": [row for row in rows if is_unseen(row["mutant"])],
        **groups,
    }
    columns = [dict(figures(group)) for group in groups.values()]
    lines = [["", *groups], ["---"] * (len(groups) + 1)]
    lines += [[name, *(column[name] for column in columns)] for name in columns[0]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for engine in SETUPS:
        parser.add_argument(f"--{engine}", type=int, default=0, metavar="N", help="how many mutants to draw")
    parser.add_argument("--vllm-python", metavar="PYTHON", help="the interpreter that has vLLM")
    parser.add_argument("--seed", type=int, default=0, help="of the order in which they are drawn")
    parser.add_argument("--unseen", action="store_true", help="also run the third that is kept for the end")
    parser.add_argument(
        "--passes",
        type=int,
        choices=range(4),
        default=1,
        help="which get the default run: 0, none; 1, the visible; 2, those that lower acceptance too; 3, all",
    )
    given = parser.parse_args()
    # On a busy machine the import of vLLM outlasts the usual limit, and each engine would then repeat it.
    forks._IMPORT_SECONDS = 3600.0
    given.folder.mkdir(parents=True, exist_ok=True)
    for engine in SETUPS:
        if count := getattr(given, engine):
            run_engine(engine, count, given)
    print(table(given.folder))


if __name__ == "__main__":
    main()

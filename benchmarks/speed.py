"""Times `specparity run` beside by_hand.py, as whole processes, on the same prompts.

python benchmarks/speed.py [--backend vllm --python PATH] [--model NAME] [--prompts 32] [--tokens 128]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from specparity.backends.vllm import cpu
from specparity.backends.worker.client import find_python
from specparity.cases.suites import load_suite
from specparity.options import DEFAULT_MODEL

SUITES = ("chat", "code", "counting", "json", "lists", "quotation", "scripts", "smoke")
DRAFT_LENGTHS = (5, 3, 8)
# So that the first to be timed does not pay for a download or a cold disk.
_WARM_UP = """
import pathlib, sys
import {module}
from transformers import AutoModelForCausalLM, AutoTokenizer
AutoTokenizer.from_pretrained(sys.argv[1]), AutoModelForCausalLM.from_pretrained(sys.argv[1]).float()
print(pathlib.Path(sys.modules[sys.argv[2]].__file__).parent)
"""


class Timed(NamedTuple):
    seconds: float
    #: The speculative ids of each case under each spec.
    outputs: list[list[int]]


def natural_cases(count: int, tokens: int) -> list[dict[str, Any]]:
    """From each suite in turn, and each prompt once."""
    cases: dict[str, dict[str, Any]] = {}
    for row in zip_longest(*map(load_suite, SUITES)):
        for case in filter(None, row):
            prompt = {key: value for key, value in case.to_dict().items() if key in ("prompt", "messages")}
            cases.setdefault(
                repr(prompt), {"id": case.id, **prompt, "max_tokens": tokens, "ignore_eos": True}
            )
    if count > len(cases):
        sys.exit(f"The suites have only {len(cases)} prompts.")
    return list(cases.values())[:count]


class Race:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self._options, self._folder = options, folder
        self._python = find_python(options.python)
        self._cases = folder / "cases.jsonl"
        lines = [json.dumps(case) + "\n" for case in natural_cases(options.prompts, options.tokens)]
        self._cases.write_text("".join(lines), encoding="utf-8")
        on_vllm = options.backend == "vllm"
        program = _WARM_UP.format(module="vllm.entrypoints.llm" if on_vllm else "transformers")
        _, printed = _time("warm-up", [self._python, "-c", program, options.model, options.backend], {})
        self._variables = cpu.default_variables(Path(printed.splitlines()[-1]), os.environ) if on_vllm else {}

    def script(self, k: int, *flags: str) -> Timed:
        options, outputs = self._options, self._folder / "outputs.json"
        command = [self._python, Path(__file__).with_name("by_hand.py"), options.backend, options.model]
        command += [self._cases, outputs, f"--k={k}", f"--tokens={options.tokens}", *flags]
        seconds, _ = _time(" ".join([f"script, k={k}", *flags]), command, self._variables)
        return Timed(seconds, json.loads(outputs.read_bytes()))

    def specparity(self, ks: tuple[int, ...], *flags: str, cache: str) -> Timed:
        options, rerun = self._options, (self._folder / cache).exists()
        command = [sys.executable, "-m", "specparity", "run", "--json", "--cases", self._cases, *flags]
        command += ["--backend", options.backend, "--model", options.model, "--python", self._python]
        command += ["--dtype", "float32", *(f"--spec=ngram:k={k}" for k in ks)]
        name = f"specparity, {cache} again" if rerun else f"specparity, {cache}"
        seconds, printed = _time(name, command, {"SPECPARITY_CACHE_DIR": str(self._folder / cache)})
        report = json.loads(printed)
        if (cached := report["setup"]["cached_cases"]) != options.prompts * rerun:
            sys.exit(f"{name}: {cached} of {options.prompts} plain results came from the cache.")
        if verdicts := {result["verdict"] for result in report["results"]} - {"identical", "consistent"}:
            sys.exit(f"{name}: some results are {' or '.join(verdicts)}, which takes further work.")
        return Timed(seconds, [result["speculative"]["token_ids"] for result in report["results"]])

    def row(self, work: str, ours: Timed, scripts: list[Timed], target: float) -> str:
        if ours.outputs != [output for script in scripts for output in script.outputs]:
            sys.exit(f"{work}: specparity and the script generated different tokens.")
        if {len(output) for output in ours.outputs} != {self._options.tokens}:
            sys.exit(f"{work}: not every output has {self._options.tokens} tokens.")
        theirs = sum(script.seconds for script in scripts)
        row = f"| {work} | {theirs:.1f} | {ours.seconds:.1f} | {ours.seconds / theirs:.2f} | {target} |"
        print(row, file=sys.stderr, flush=True)
        return row


def _time(name: str, command: list[Any], variables: dict[str, str]) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, encoding="utf-8")
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{done.stderr[-3000:]}{done.stdout[-300:]}\n{name}: exit status {done.returncode}.")
    print(f"{name}: {seconds:.1f} s", file=sys.stderr, flush=True)
    return seconds, done.stdout


def _can_screen() -> bool:
    command = [sys.executable, "-m", "specparity", "run", "--help"]
    return b"--screen" in subprocess.run(command, capture_output=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Timings go to stderr as they come, and the table to stdout."
    )
    parser.add_argument("--backend", choices=("transformers", "vllm"), default="transformers")
    parser.add_argument("--python", help="the interpreter that has the engine")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub name or a folder")
    parser.add_argument("--prompts", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=128)
    options = parser.parse_args()

    k = DRAFT_LENGTHS[0]
    with tempfile.TemporaryDirectory() as folder:
        race = Race(options, Path(folder))
        script = race.script(k)
        first = race.row("first run, one spec", race.specparity((k,), cache="one spec"), [script], 1.05)
        alone = race.script(k, "--speculative-only")
        rest = [
            race.row("rerun, plain results cached", race.specparity((k,), cache="one spec"), [alone], 1.1)
        ]
        if options.backend == "transformers" and _can_screen():
            screened = race.specparity((k,), "--screen", cache="screened")
            rest.append(race.row("first run with `--screen`", screened, [script], 0.65))
        scripts = [script, *map(race.script, DRAFT_LENGTHS[1:])]
        three = race.row(
            "first run, three specs", race.specparity(DRAFT_LENGTHS, cache="three specs"), scripts, 0.7
        )

    print(f"{options.backend}, {options.model}, {options.prompts} prompts of {options.tokens} tokens\n")
    print("| Work | Script (s) | specparity (s) | Ratio | Target |", "|---|---|---|---|---|", sep="\n")
    print(first, three, *rest, sep="\n")


if __name__ == "__main__":
    main()

"""How our own time and memory grow: with the results of a run, the outputs of a diff and a scored context.

python benchmarks/scale.py [results] [diff] [scoring] [--results 10000] [--tokens-per-second 5000]

Each figure comes from a new process. Times are its CPU seconds, so the engine's worker is in none of them.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any, TypeVar

from instant_engine import Corpus

from specparity.backends.registry import BUILT_IN
from specparity.cases import suites
from specparity.cli import main as specparity

SUITES = Path(suites.__file__).parent
OUTPUT_TOKENS, PROMPT_TOKENS, WAVE = 256, 40, 250
DIFF_TOKENS = (10_000, 100_000)
CONTEXT = VOCABULARY = 32_768
_Answer = TypeVar("_Answer")


def in_a_new_process(function: Callable[..., _Answer], *arguments: object) -> _Answer:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def failing_command(folder: Path, *words: object) -> tuple[float, str]:
    """Its seconds, and the last line of its report."""
    began, log = time.process_time(), folder / "stderr"
    with (
        (folder / "stdout").open("w", encoding="utf-8") as out,
        log.open("w", encoding="utf-8") as errors,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
        contextlib.suppress(SystemExit),
    ):
        specparity([*map(str, words), "--json"])
    seconds, text = time.process_time() - began, log.read_text(encoding="utf-8")
    if not (last := text.splitlines()[-1]).startswith("FAIL"):
        raise RuntimeError(f"{words[0]} did not report the planted faults:\n{text[-3000:]}")
    return seconds, last


def measure_run(count: int) -> tuple[float, float, str]:
    """The whole of `specparity run --json --out`, from reading the cases to writing the bundles."""
    BUILT_IN["instant"] = "instant_engine:InstantBackend"
    corpus, chance = Corpus(SUITES), random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        os.environ["SPECPARITY_CACHE_DIR"] = name
        cases = Path(name, "cases.jsonl")
        with cases.open("w", encoding="utf-8") as file:
            for number in range(count):
                prompt = "".join(chance.choices(corpus.pieces, k=PROMPT_TOKENS))
                print(
                    json.dumps({"id": f"case-{number}", "prompt": prompt, "wave": number // WAVE}), file=file
                )
        options = ("--backend=instant", f"--model={SUITES}", f"--max-tokens={OUTPUT_TOKENS}")
        seconds, last = failing_command(
            Path(name), "run", *options, "--cases", cases, "--out", Path(name, "out")
        )
    counts = re.findall(r"\d+", last.partition("Outputs:")[2].replace(",", ""))
    if sum(map(int, counts)) != count:
        raise RuntimeError(f"Not {count} results: {last}")
    return seconds, peak_megabytes(), last


def results(options: argparse.Namespace) -> None:
    share_heading = f"Share at {options.tokens_per_second:,} tokens/s"
    print(f"| Results | Seconds | Peak (MB) | {share_heading} | 1% at (tokens/s) | Verdicts |")
    print("|---|---|---|---|---|---|")
    times = []
    for count in (options.results, 10 * options.results):
        seconds, peak, verdicts = in_a_new_process(measure_run, count)
        rate = 2 * count * OUTPUT_TOKENS / seconds
        share = options.tokens_per_second / rate
        print(
            f"| {count:,} | {seconds:.1f} | {peak:.0f} | {share:.2%} | {rate / 100:,.0f} | {verdicts} |",
            flush=True,
        )
        times.append(seconds)
    print(f"\nTen times the results take {times[1] / times[0]:.1f} times as long.\n")


def differing_outputs(corpus: Corpus, length: int) -> dict[str, tuple[list[int], list[int]]]:
    chance = random.Random(0)

    def prose() -> list[int]:
        return [id_ for _ in range(length // 10) for id_ in corpus.passage(chance, 10)]

    def repeated(text: str) -> list[int]:
        return list(islice(cycle(corpus.encode(text)), length))

    plain, half = prose(), length // 2
    counting = "".join(f"{number}. the\n" for number in range(1, length))
    skipping = counting.replace(f"\n{length // 20}. the\n", "\n")
    return {
        "one token, at the end": (plain, [*plain[:-1], *corpus.encode("}")]),
        "every 50th token dropped": (plain, [id_ for place, id_ in enumerate(plain, 1) if place % 50]),
        "unrelated prose": (plain, prose()),
        "nothing in common": (plain, repeated("}")),
        "a loop from half way": (plain, plain[:half] + repeated(" the value of a")[:half]),
        "a long run of spaces": (plain, plain[:half] + repeated(" ")[:half] + plain[half:]),
        "two different loops": (repeated(" the value of"), repeated(" the value of the")),
        "a list that skips a number": (repeated(counting), repeated(skipping)),
    }


def measure_diffs() -> list[tuple[str, str, list[float]]]:
    corpus = Corpus(SUITES)
    times: dict[tuple[str, str], list[float]] = {}
    with tempfile.TemporaryDirectory() as name:
        # The first size only pays for the imports.
        for length in (100, *DIFF_TOKENS):
            for kind, sides in differing_outputs(corpus, length).items():
                for form in ("ids", "text"):
                    paths = [Path(name, f"{side}.{'json' if form == 'ids' else 'txt'}") for side in "ab"]
                    for path, ids in zip(paths, sides, strict=True):
                        content = json.dumps(ids) if form == "ids" else corpus.output(tuple(ids)).text
                        path.write_text(content or "", encoding="utf-8")
                    times.setdefault((kind, form), []).append(failing_command(Path(name), "diff", *paths)[0])
    return [(kind, form, seconds[1:]) for (kind, form), seconds in times.items()]


def diff(options: argparse.Namespace) -> None:
    print("| Difference | Saved as | {:,} tokens (s) | {:,} tokens (s) | Ratio |".format(*DIFF_TOKENS))
    print("|---|---|---|---|---|")
    for kind, form, (short, long) in in_a_new_process(measure_diffs):
        print(f"| {kind} | {form} | {short:.3f} | {long:.2f} | {long / short:.1f} |")
    print()


def measure_scoring(output_tokens: int, can_keep: bool) -> float:
    """The megabytes that scoring adds to the peak of a process that has scored a few tokens."""
    import transformers

    from specparity.backends.checkpoint import Checkpoint
    from specparity.backends.transformers.scoring import teacher_forced
    from specparity.cases.tiny.tokenizer import write_tokenizer

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, max_position_embeddings=CONTEXT, **sizes)
    model: Any = transformers.AutoModelForCausalLM.from_config(config).eval()
    if not can_keep:
        forward = model.forward
        model.forward = lambda **keywords: forward(**keywords)
    ids = random.Random(0).choices(range(VOCABULARY), k=CONTEXT)
    with tempfile.TemporaryDirectory() as name:
        config.save_pretrained(name)
        write_tokenizer(Path(name))
        checkpoint = Checkpoint(name, {})
        teacher_forced(model, checkpoint, ids[:2], ids[2:4])
        before = peak_megabytes()
        scores = teacher_forced(model, checkpoint, ids[:-output_tokens], ids[-output_tokens:])
    if len(scores) != output_tokens:
        raise RuntimeError(f"{len(scores)} scores for {output_tokens} tokens.")
    return peak_megabytes() - before


def scoring(options: argparse.Namespace) -> None:
    whole = CONTEXT * VOCABULARY * 4 / 1e6
    print(
        f"| Prompt | Output | `logits_to_keep` | Added to the peak (MB) | Of all logits ({whole:,.0f} MB) |"
    )
    print("|---|---|---|---|---|")
    for output_tokens, can_keep in ((64, True), (64, False), (CONTEXT - 64, False)):
        added = in_a_new_process(measure_scoring, output_tokens, can_keep)
        lengths = f"{CONTEXT - output_tokens:,} | {output_tokens:,}"
        print(
            f"| {lengths} | {'yes' if can_keep else 'no'} | {added:.0f} | {added / whole:.1%} |", flush=True
        )
    print()


def main() -> None:
    parts = {"results": results, "diff": diff, "scoring": scoring}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--results", type=int, default=10_000, help="in the smaller run")
    parser.add_argument("--tokens-per-second", type=int, default=5000, help="of the engine to compare with")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()

import gzip
import json
import re
import textwrap
import tracemalloc
import warnings

import pytest

from specparity.backends import UsageError
from specparity.logs.reading import read_runs

SAMPLES = (
    *("vllm-v0.log", "vllm-v1-current.log", "vllm-bench-serve-two-runs.txt", "vllm-metrics.prom"),
    *("llamacpp-server.log", "sglang-decode.log", "trtllm-bench.txt"),
    *(f"../pasted/log-{kind}" for kind in ("ollama/A.log", "tabby-wrapped/A.log", "mtp-bench/A.txt")),
    *(f"../pasted/log-{kind}" for kind in ("sglang-command/A.txt", "speculators-report/A.txt")),
    *(f"../pasted/log-{kind}" for kind in ("sglang-meta-info/A.log", "llamacpp-timings/A.json")),
)


def each_line(template):
    return lambda text: "".join(template.replace("@", line) + "\n" for line in text.splitlines())


def wrapped(key):
    return lambda text: "".join(json.dumps({key: f"\x1b[32m{line}"}) + "\n" for line in text.splitlines(True))


PASTES = {
    "compose": each_line("vllm-1  | @"),
    "kubectl": each_line("[pod/vllm-5d8f/server] 2026-07-07T18:24:02.123456789Z @"),
    "cri": each_line("2026-07-07T18:24:02.123456789Z stdout F @"),
    "journal": each_line("Jul 07 18:24:02 box vllm[812]: @"),
    "ray": each_line("\x1b[36m(ServeReplica:llm pid=812, ip=10.0.0.7)\x1b[0m @"),
    "grep": each_line("server.log:12:@"),
    "quoted": each_line("> > @  "),
    "between": each_line("@\nINFO: Model: warm\nGET /health 200\n"),
    "fenced": lambda text: f"It says:\n```text\n{text}```\nWhy?",
    "coloured numbers": lambda text: re.sub(r"(?<= )\d+(?=\s)", lambda n: f"\x1b[1;36m{n[0]}\x1b[0m", text),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "gzipped utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "latin-1": lambda text: f"é\n{text}".encode("latin-1"),
    "docker": wrapped("log"),
    "journal json": wrapped("MESSAGE"),
    "one message": lambda text: json.dumps({"message": text}),
}


@pytest.mark.parametrize("paste", PASTES)
def test_a_paste_reads_as_the_original(read, sample, paste):
    # No other line comes in the middle of a JSON document.
    for text in (sample(name) for name in SAMPLES if paste != "between" or not name.endswith(".json")):
        assert [run.shown for run in read(PASTES[paste](text))] == [run.shown for run in read(text)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda line, width: [line[at : at + width] for at in range(0, len(line), width)],
        lambda line, width: textwrap.wrap(line, width, subsequent_indent="    "),
    ],
    ids=["by a terminal", "at spaces"],
)
@pytest.mark.parametrize(
    "name",
    [
        *(
            "vllm-v0.log",
            "vllm-v1-first.log",
            "vllm-v1-early.log",
            "vllm-v1-current.log",
            "sglang-decode.log",
        ),
        *("llamacpp-server-old.log", "../pasted/log-ollama/A.log", "../pasted/log-sglang-meta-info/A.log"),
    ],
)
def test_wrapped_lines_are_joined(read, sample, name, wrap):
    text = sample(name)
    for width in (80, 100, 120, 133):
        lines = [part for line in text.splitlines() for part in wrap(line, width)]
        assert [run.shown for run in read("\n".join(lines) + "\n")] == [run.shown for run in read(text)]


@pytest.mark.parametrize(
    "name", ["vllm-v0.log", "vllm-v1-early.log", "vllm-bench-serve.txt", "vllm-metrics.prom"]
)
def test_a_cut_never_gives_counts_that_were_not_printed(counts, sample, name):
    text = sample(name)

    def counts_at(end):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return tuple(counts(text[:end]))
            except UsageError:
                return ()

    true = {(), *(counts_at(newline.end()) for newline in re.finditer("\n", text))}
    assert {counts_at(digit.end()) for digit in re.finditer(r"\d", text)} <= true


def test_what_is_left_out_is_named(counts, interval):
    line = interval(100, 60, 30)
    with pytest.warns(UserWarning, match="paste.log:2: Left out"):
        assert counts(line + line[: line.index("Drafted: 200") + 11]) == [(90, 200)]
    with pytest.warns(UserWarning, match="900 tokens cannot be accepted out of 200"):
        assert counts(line + line.replace("Accepted: 90", "Accepted: 900")) == [(90, 200)]
    with pytest.warns(UserWarning, match="paste.log:2: Left out"):
        assert counts(line + '{"spec_decode_draft_tokens": [1], "x": 1}') == [(90, 200)]


def test_a_cut_gzip_counts_as_far_as_it_goes(counts, interval):
    with pytest.warns(UserWarning, match="cut off"):
        assert counts(gzip.compress(interval(100, 60, 30).encode())[:-8]) == [(90, 200)]


def test_a_prompt_that_quotes_a_log_does_not_count(counts, interval):
    line = interval(100, 60, 30)
    assert counts(f"INFO Received request a1: prompt: {line!r}\n{line}") == [(90, 200)]


@pytest.mark.parametrize(
    "prefix",
    ["(APIServer pid=1234@) ", "web-@ | ", "[pod/web-@/c] ", "Jul 07 18:24:02 box vllm[@]: ", "@.log:"],
)
def test_interleaved_servers(counts, interval, prefix):
    first, second = (interval(100, 60, kept, prefix=prefix.replace("@", str(kept))) for kept in (1, 2))
    assert counts((first + second) * 2) == [(122, 400), (124, 400)]


def test_a_restart_with_the_same_pid(read, interval, start):
    line = interval(100, 60, 30)
    runs = read(start("ngram") + line * 2 + start("mtp", "org/target") + line + interval(100, 60, 30, 10))
    found = [(run.line, run.launch.spec, run.shown["drafted"]) for run in runs]
    assert found == [(2, "ngram:k=2", 400), (5, "mtp:k=2", 200), (6, None, 300)]


def test_another_server_starting_does_not_end_a_run(read, interval, start):
    def launch(pid, method):
        return f"(APIServer pid={pid}) non-default args: {{'port': 1}}\n" + start(method)

    one, two = (interval(100, 60, 30, prefix=f"(APIServer pid={pid}) ") for pid in (1, 2))
    runs = read(launch(1, "ngram") + one + launch(2, "mtp") + one + two)
    assert [(run.launch.method, run.shown["drafted"]) for run in runs] == [("ngram", 400), ("mtp", 200)]


def test_cumulative_counts_that_fall_are_a_restart(counts, sample):
    assert counts(sample("vllm-v0.log") * 2) == [(2396, 5445)] * 2
    log = sample("llamacpp-server.log")
    figures = [line for line in log.splitlines(True) if "acc" in line]
    for text in (log, "".join(figures), "".join(line.partition(" I ")[2] for line in figures)):
        assert counts(text * 2) == [(1705, 2910)] * 2


def test_formats_keep_their_order(counts, sample):
    names = ("vllm-metrics.prom", "vllm-v1-early.log", "vllm-bench-serve.txt", "vllm-v1-first.log")
    assert [drafted for _, drafted in counts("".join(map(sample, names)))] == [17958, 4938, 41898, 3716]


def test_memory_does_not_grow_with_the_log(save, interval):
    lines = interval(100, 60, 30).replace("\n", "\r\n") * 300
    name = save(
        gzip.compress(lines.encode())
        + gzip.compress(b"x" * 2**20) * 100
        + gzip.compress(f"\n{lines}".encode())
    )
    tracemalloc.start()
    try:
        (run,) = read_runs(name)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 30e6
    assert len(run.clusters) <= 128
    assert (run.shown["drafted"], run.shown["per_position"]) == (120_000, [0.6, 0.3])

"""From a source to its runs."""

from itertools import chain

from specparity.backends import UsageError
from specparity.cases.files.shapes import looks_like
from specparity.logs.benchmarks import Benchmarks
from specparity.logs.counts import FORMATS, Counts, RequestRuns
from specparity.logs.lines import is_our_report, marked_lines
from specparity.logs.llama_cpp import LlamaCpp
from specparity.logs.prometheus import Prometheus
from specparity.logs.reports import Reports
from specparity.logs.runs import LogRun
from specparity.logs.sglang import Sglang
from specparity.logs.sources import read_chunks, source_name
from specparity.logs.splitter import RunSplitter
from specparity.logs.tables import Tables
from specparity.logs.vllm import Vllm

# Formats that need more than an entry in counts.FORMATS.
_READERS = (Vllm, Sglang, LlamaCpp, Prometheus, Benchmarks, Tables)
_HOW_TO_GET_FIGURES = """If it has the counts in another form, pass them on as vLLM logs them:
  echo "Accepted: 260 tokens, Drafted: 400 tokens" | specparity acceptance -
An engine prints them once it has answered requests with speculation on:
  vLLM          start it with --speculative-config and without --disable-log-stats, and save stdout too;
                with several API servers, only /metrics has them. Offline: LLM(disable_log_stats=False)
  SGLang        --speculative-algorithm, log level info, and outputs of 40 steps or more; or --enable-metrics
  llama.cpp     --spec-type (or -md), and save stderr too; or --metrics
  TensorRT-LLM  trtllm-bench with a speculative_config; or enable_iter_perf_stats and /prometheus/metrics
The file must be text, gzipped or not. Unpack any other archive, and save a spreadsheet as CSV."""


def read_runs(source: str) -> list[LogRun]:
    """In the order in which they begin."""
    splitter, shared = RunSplitter(source_name(source)), RequestRuns()
    reports = Reports(splitter)
    readers = [
        *(Counts(splitter, format, shared) for format in FORMATS),
        *(new(splitter) for new in _READERS),
    ]
    markers = {marker for reader in (reports, *readers) for marker in reader.markers}
    chunks = read_chunks(source)
    head = next(chunks, "")
    for line in marked_lines(chain([head], chunks), markers, lambda: any(r.wants_next_line for r in readers)):
        # A report may quote an engine's log.
        for reader in [reports] if is_our_report(line.text) else readers:
            reader.feed(line)
    for reader in readers:
        reader.close()
    if not (runs := splitter.possible_runs()):
        shape = looks_like(head)
        seen = f"This looks like {shape}, and specparity finds" if shape else "Read as a log, this has"
        raise UsageError(
            f"{splitter.source}: {seen if head else 'This is empty, so it has'} no counts of drafted and "
            f"accepted tokens{' in it' if shape else ''}. {_HOW_TO_GET_FIGURES}"
        )
    return sorted(runs, key=lambda run: run.line)

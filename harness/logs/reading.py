"""From a source to its runs."""

from specparity.backends import UsageError
from specparity.logs.benchmarks import Benchmarks
from specparity.logs.increments import Increments
from specparity.logs.lines import is_our_report, marked_lines
from specparity.logs.llama_cpp import LlamaCpp
from specparity.logs.prometheus import Prometheus
from specparity.logs.reports import Reports
from specparity.logs.runs import LogRun
from specparity.logs.sglang import Sglang
from specparity.logs.sources import read_chunks, source_name
from specparity.logs.splitter import Reader, RunSplitter
from specparity.logs.vllm import Vllm

_ENGINES = (Vllm, Sglang, LlamaCpp, Increments, Prometheus, Benchmarks)
# What a reader meets in JSON that has the right keys and the wrong values.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_HOW_TO_GET_FIGURES = """They appear once a server that speculates has answered requests:
  vLLM          start it with --speculative-config and without --disable-log-stats, and save stdout too;
                with several API servers, only /metrics has them. Offline: LLM(disable_log_stats=False)
  SGLang        --speculative-algorithm, log level info, and outputs of 40 steps or more; or --enable-metrics
  llama.cpp     --spec-type (or -md), and save stderr too; or --metrics
  TensorRT-LLM  trtllm-bench with a speculative_config; or enable_iter_perf_stats and /prometheus/metrics
Text may be gzipped; unpack any other archive first."""


def read_runs(source: str) -> list[LogRun]:
    """In the order in which they begin."""
    splitter = RunSplitter(source_name(source))
    reports = Reports(splitter)
    engines: list[Reader] = [engine(splitter) for engine in _ENGINES]
    markers = {marker for reader in (reports, *engines) for marker in reader.markers}
    for line in marked_lines(read_chunks(source), markers):
        # A report may quote an engine's log.
        for reader in [reports] if is_our_report(line.text) else engines:
            if any(map(line.text.__contains__, reader.markers)):
                try:
                    reader.read(line)
                except _MALFORMED:
                    splitter.skip(line)
    for reader in engines:
        reader.finish()
    if not (runs := splitter.possible_runs()):
        raise UsageError(f"{splitter.source}: There are no acceptance figures in it. {_HOW_TO_GET_FIGURES}")
    return sorted(runs, key=lambda run: run.line)

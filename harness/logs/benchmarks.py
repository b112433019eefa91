"""Benchmarks' results, as text or JSON. Each block is one run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from specparity.logs.lines import COUNT, Line, figure, json_members
from specparity.logs.reader import Reader
from specparity.logs.runs import Deployment, LogRun, drafts_behind, from_figures, from_length, is_whole
from specparity.logs.splitter import RunSplitter

# Our name for each figure, by its label in text and by its key in JSON.
_LABELS = {
    # vllm bench serve
    "Acceptance rate (%):": "percent",
    "Acceptance length:": "length",
    "Drafts:": "drafts",
    "Draft tokens:": "drafted",
    "Accepted tokens:": "accepted",
    # vLLM's offline example
    "num_drafts:": "drafts",
    "num_draft_tokens:": "drafted",
    "num_accepted_tokens:": "accepted",
    # speculators
    "Num drafts": "drafts",
    "Num draft tokens": "drafted",
    "Num accepted tokens": "accepted",
    "Acceptance length": "length",
    # llama-speculative
    "n_drafted =": "drafted",
    "n_accept  =": "accepted",
    # SGLang's bench_serving
    "Total generated tokens:": "generated",
    "Accept length:": "length",
    # trtllm-bench. Older releases print only [AR], which is a length.
    "Number of requests:": "requests",
    "Average Output Length (tokens):": "mean_output",
    "[DT] AVERAGE:": "mean_drafted",
    "[ADT] AVERAGE:": "mean_accepted",
    "[AL] AVERAGE:": "length",
    "[AR] AVERAGE:": "length",
}
_KEYS = {
    "spec_decode_num_drafts": "drafts",
    "spec_decode_draft_tokens": "drafted",
    "spec_decode_accepted_tokens": "accepted",
    "total_output_tokens": "generated",
    "accept_length": "length",
    "num_requests": "requests",
    "avg_output_length": "mean_output",
    "num_draft_tokens_percentiles": "mean_drafted",
    "num_accepted_draft_tokens_percentiles": "mean_accepted",
    "acceptance_length_percentiles": "length",
    "acceptance_percentiles": "length",
}
_POSITIONS_KEY = "spec_decode_per_position_acceptance_rates"
_HEADINGS = (
    "Serving Benchmark Result",
    "= PYTORCH BACKEND",
    "= ENGINE DETAILS",
    "Decoding Acceptance Report",
)

# Bars and stars are a Markdown table's.
_VALUE = rf"[\s|*`]+((?:{COUNT})(?:\.\d+)?)(?=[\s|*`]|$)"
_LABELLED = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, _LABELS))}){_VALUE}[\s|*`]*$")
_POSITION = re.compile(rf"(Position|acceptance at token) (\d{{1,3}})(:?){_VALUE}")
_NAMED = re.compile(r"\bModel:\s{2,}(?P<model>\S+)\s*$|DECODING STATISTICS \((?P<method>[\w -]+)\)")
_MEMBERS = re.compile(
    rf'"({"|".join(_KEYS)}|{_POSITIONS_KEY}|model_id|decoding_stats"\s*:\s*\{{\s*"mode)"\s*:\s*'
)
_TENSORRT = "trtllm-bench prints means and no totals, so any count here is an estimate."
_LENGTH_ALONE = "The benchmark gives a mean length and no token counts, so any count here is an estimate."
# What a request is taken to have generated where a paste does not say: a sentence or two.
_FEWEST_TOKENS = 32


@dataclass
class _Block:
    line: Line
    launch: Deployment
    format: str = "benchmark"
    values: dict[str, Any] = field(default_factory=dict)


class Benchmarks(Reader):
    # Each is part of some of the words above. Few markers keep a large log quick.
    markers = (
        *_HEADINGS,
        *("Acceptance ", "Drafts:", " tokens:", "num_drafts", "_tokens:", "n_drafted =", "n_accept  ="),
        *("Num draft", "Num accepted"),
        *(
            "Accept length:",
            "Number of requests:",
            "Output Length (",
            "] AVERAGE:",
            "DECODING STAT",
            "Model:",
        ),
        *("Position ", "acceptance at token", '"spec_decode_', '"accept_length"', '"decoding_stats"'),
    )

    def __init__(self, splitter: RunSplitter) -> None:
        super().__init__(splitter)
        self._blocks: dict[str, _Block] = {}

    def read(self, line: Line) -> None:
        if any(heading in line.text for heading in _HEADINGS):
            self._close(line.origin)
            self._open(line)
        for name, value in _values(line.text):
            if line.origin in self._blocks and name in self._blocks[line.origin].values:
                self._close(line.origin)
            (self._blocks.get(line.origin) or self._open(line)).values[name] = value
        if "Num draft" in line.text and line.origin in self._blocks:
            self._blocks[line.origin].format = "speculators report"
        if line.text.count('":') > 1:
            self._close(line.origin)

    def finish(self) -> None:
        for origin in list(self._blocks):
            self._close(origin)

    def _open(self, line: Line) -> _Block:
        self._blocks[line.origin] = _Block(line, self.splitter.launch_before(line, "benchmark"))
        return self._blocks[line.origin]

    def _close(self, origin: str) -> None:
        if block := self._blocks.pop(origin, None):
            values = block.values
            if "drafted" in values:
                self._counted(block)
            elif values.get("mean_drafted") and "mean_accepted" in values:
                self._averaged(block)
            elif values.get("percent", 0) > 100:
                self.splitter.skip(block.line)
            elif values.get("length", 0) >= 1:
                self._length_alone(block)

    def _counted(self, block: _Block) -> None:
        values = block.values
        drafted, accepted, drafts = values["drafted"], values.get("accepted"), values.get("drafts")
        rates = tuple(value for name, value in values.items() if name.startswith("position"))
        # If the block ends at its count, the printed rate tells whether digits were cut off.
        percent = None if rates else values.get("percent")
        if accepted is None or (percent and abs(percent / 100 * drafted - accepted) > drafted / 1000):
            self.splitter.skip(block.line)
            return
        if not drafts or not is_whole(rates, drafted / drafts, accepted / drafts):
            rates = ()
        counters = from_figures(drafted, accepted, drafts, rates)
        if self.splitter.possible(block.line, counters):
            run = self._run(block)
            run.add(counters)
            run.per_position = rates

    def _averaged(self, block: _Block) -> None:
        values = block.values
        drafted, accepted, requests = (
            values["mean_drafted"],
            values["mean_accepted"],
            values.get("requests", 1),
        )
        # [DAR] and [AL] are means of ratios, in which a short request weighs as much as a long one.
        steps = values.get("mean_output", 0) - accepted
        drafts = steps if steps > 0 else drafts_behind(accepted, values.get("length"))
        counters = from_figures(drafted * requests, accepted * requests, drafts and drafts * requests)
        if self.splitter.possible(block.line, counters):
            run = self._run(block, _TENSORRT)
            run.add(counters)
            run.counted, run.launch.k = False, round(drafted / drafts) if drafts else None

    def _length_alone(self, block: _Block) -> None:
        values, length = block.values, block.values["length"]
        tokens = values.get("generated") or values.get("requests", 1) * values.get(
            "mean_output", _FEWEST_TOKENS
        )
        run = self._run(block, _LENGTH_ALONE)
        run.add(from_length(length, tokens / length))
        run.counted, run.mean_length, run.rate = False, length, values.get("percent", 0) / 100 or None
        run.set_draft_length((length - 1) / run.rate if run.rate and length > 1 else run.launch.k)

    def _run(self, block: _Block, *notes: str) -> LogRun:
        launch = block.launch
        launch.model = launch.model or block.values.get("model")
        launch.method = block.values.get("method") or launch.method
        run = self.splitter.new_run(block.line, block.format, launch)
        run.notes += notes
        return run


def _values(text: str) -> Iterator[tuple[str, Any]]:
    if labelled := _LABELLED.search(text):
        yield _LABELS[labelled[1]], figure(labelled[2])
    elif position := _POSITION.search(text):
        # vLLM's benchmark has a colon and percentages, and speculators has neither.
        percent = position[1] == "Position" and position[3]
        yield f"position {position[2]}", figure(position[4]) / (100 if percent else 1)
    elif named := _NAMED.search(text):
        yield str(named.lastgroup), named["model"] or named["method"]
    for key, value in json_members(_MEMBERS, text):
        if value is None:
            continue
        if key == _POSITIONS_KEY:
            yield from ((f"position {place}", figure(rate)) for place, rate in enumerate(value))
        elif key in _KEYS:
            yield _KEYS[key], figure(value["average"] if isinstance(value, dict) else value)
        else:
            yield "model" if key == "model_id" else "method", str(value)

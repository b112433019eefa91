"""Counts that an engine gives for each request or step, and that simply add up."""

import re

from specparity.logs.lines import COUNT, Line, count, figure, json_members
from specparity.logs.runs import from_figures
from specparity.logs.splitter import Reader

_TABBY = re.compile(rf"Draft: ({COUNT}) / ({COUNT}) tokens accepted")
_ITERATION = re.compile(r'"(specDecodingStats)"\s*:\s*(?=\{)')


class Increments(Reader):
    markers = ("tokens accepted", "specDecodingStats")

    def read(self, line: Line) -> None:
        for accepted, drafted in _TABBY.findall(line.text):
            self._add(line, "TabbyAPI log", count(drafted), count(accepted), None)
        for _, stats in json_members(_ITERATION, line.text):
            drafted, accepted = figure(stats["numDraftTokens"]), figure(stats["numAcceptedTokens"])
            drafts = figure(stats.get("numRequestsWithDraftTokens", 0))
            self._add(line, "TensorRT-LLM statistics", drafted, accepted, drafts)

    def _add(self, line: Line, format: str, drafted: float, accepted: float, drafts: float | None) -> None:
        counters = from_figures(drafted, accepted, drafts)
        if self.splitter.possible(line, counters):
            self.splitter.run_of(line, format).add(counters)

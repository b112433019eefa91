"""SGLang's log, which has the mean length of each interval and no counts."""

import re
import statistics
from dataclasses import dataclass, field

from specparity.logs.lines import Line
from specparity.logs.runs import Deployment, LogRun, from_length
from specparity.logs.splitter import Reader, RunSplitter

_FORMAT = "SGLang log"
_NOTE = "SGLang prints no counts. Lines are weighted by their running requests, and any count is an estimate."
_FIGURES = re.compile(r"(?<!block )accept len:\s+(\d{1,4}\.\d\d)(?:,\s+accept rate:\s+(\d\.\d\d))?")
_RUNNING = re.compile(r"#running-req:\s+(\d{1,9})")
_RANKS = re.compile(r"\[[\d :.-]+((?: [A-Z_]+\d+)*)\]")
_DATA_RANK = re.compile(r" DP\d+")
_ARGUMENT = re.compile(
    r"""\b(model_path|speculative_\w+|decode_log_interval)'?[=:] ?(?:'([^']+)'|(\d{1,6}))"""
)
# Trees of 64 tokens are in SGLang's own examples.
_LONGEST_DRAFT = 256


@dataclass
class Averages:
    """Gathers a run's mean lengths, and works out from the rates beside them how long its drafts are.

    Older releases count the target's own token on both sides of the rate: length / (k + 1).
    Newer ones give (length - 1) / k, as other engines do.
    """

    run: LogRun
    _tokens: float = 0
    _steps: float = 0
    #: Each k, with 1 for the older rate or 0 for the newer, that fits all figures so far.
    _fits: list[tuple[int, int]] | None = None
    #: For each data-parallel rank, the one of its other ranks that is heard. They repeat each other.
    heard: dict[str, str] = field(default_factory=dict)

    def add(self, length: float, rate: float | None, steps: int) -> None:
        self.run.add(from_length(length, steps))
        self._tokens += length * steps
        self._steps += steps
        if rate is not None:
            if self._fits is None:
                self._fits = [(k, own) for k in range(1, _LONGEST_DRAFT) for own in (0, 1)]
            # Both figures are printed with two decimals.
            self._fits = [
                (k, own)
                for k, own in self._fits
                if abs(length - 1 + own - rate * (k + own)) <= 0.0051 * (1 + k + own)
            ]

    def finish(self) -> None:
        run, fits = self.run, self._fits or []
        run.counted, run.mean_length = False, self._tokens / self._steps
        lengths, rates = {k for k, _ in fits}, {own for _, own in fits}
        if len(lengths) == 1 and not run.launch.k:
            run.launch.k = min(lengths)
        run.set_draft_length(run.launch.k or (statistics.median(lengths) if len(rates) == 1 else None))
        if rates == {1}:
            run.notes.append("This release's own rate is higher: it counts the target's token as accepted.")


class Sglang(Reader):
    markers = ("accept len:", "server_args=", "server is fired up")

    def __init__(self, splitter: RunSplitter) -> None:
        super().__init__(splitter)
        self._averages: dict[LogRun, Averages] = {}

    def read(self, line: Line) -> None:
        if "server_args=" in line.text:
            if "speculative_algorithm" in line.text:
                self.splitter.starting(line, **_facts(line.text))
        elif "server is fired up" in line.text:
            self.splitter.starting(line)
        elif figures := _FIGURES.search(line.text):
            self._interval(line, float(figures[1]), float(figures[2]) if figures[2] else None)
        elif "Decode batch" in line.text:
            self.splitter.skip(line)

    def _interval(self, line: Line, length: float, rate: float | None) -> None:
        running = _RUNNING.search(line.text)
        if length < 1 or not (running or rate is not None or "Decode batch" in line.text):
            return
        run = self.splitter.run_of(line, _FORMAT, str("Decode batch." in line.text))
        averages = self._averages.setdefault(run, Averages(run))
        run.notes = [_NOTE]
        ranks = "".join(_RANKS.findall(line.text)[-1:])
        if averages.heard.setdefault("".join(_DATA_RANK.findall(ranks)), ranks) == ranks:
            averages.add(length, rate, max(int(running[1]) if running else 1, 1) * run.launch.log_interval)

    def finish(self) -> None:
        for averages in self._averages.values():
            averages.finish()


def _facts(text: str) -> dict[str, str | int | None]:
    found = _ARGUMENT.findall(text)
    names = {key: name for key, name, _ in found if name}
    numbers = {key: int(number) for key, _, number in found if number}
    model, method = names.get("model_path"), names.get("speculative_algorithm")
    drafter = names.get("speculative_draft_model_path")
    return {
        "model": model,
        # SGLang runs a model's own MTP head under EAGLE's name.
        "method": "mtp" if method == "EAGLE" and drafter in (None, model) else method,
        "drafter": drafter,
        # Its number of draft tokens includes the target's own.
        "k": max(numbers.get("speculative_num_draft_tokens", 0) - 1, 0) or None,
        "log_interval": numbers.get("decode_log_interval") or Deployment.log_interval,
    }

"""SGLang's log, which has the mean length of each interval and no counts."""

import re
import statistics
from dataclasses import dataclass, field

from specparity.logs.lines import Line, loose
from specparity.logs.reader import Reader, Wrapping
from specparity.logs.runs import Deployment, LogRun, from_length
from specparity.logs.splitter import RunSplitter

_FORMAT = "SGLang log"
_NOTE = "SGLang logs no token counts, so any count here is estimated from its accept len and #running-req."
_OWN_RATE = "The accept rate in this log is higher, because it counts the target's own token as accepted."
_FIGURES = loose(r"(?<!block\s)(?<!block)accept len: (\d{1,4}\.\d\d)(?:, accept rate: (\d\.\d\d))?")
_RUNNING = loose(r"#running-req: (\d{1,9})")
_RANKS = re.compile(r"\[[\d :.-]+((?: [A-Z_]+\d+)*)\]")
_DATA_RANK = re.compile(r" DP\d+")
_ARGUMENT = re.compile(
    r"""\b(model_path|speculative_\w+|decode_log_interval)'?[=:] ?(?:'([^']+)'|(\d{1,6}))"""
)
# As typed in a shell, or listed in JSON. Flags may be cut short, as argparse allows.
_FLAGS = {
    "model_path": r"(?:--model-path|(?:launch_server|sglang serve)\b.{0,500}? --model)",
    "speculative_algorithm": r"--speculative-algo\w*",
    "speculative_draft_model_path": r"--speculative-draft(?:-model)?(?:-path)?",
    "speculative_num_steps": "--speculative-num-steps",
    "speculative_eagle_topk": "--speculative-eagle-topk",
    "speculative_num_draft_tokens": "--speculative-num-draft-tokens",
    "decode_log_interval": "--decode-log-interval",
}
_VALUE = r"""(?:=|['"]?,?\s+)['"]?([\w/.~$][^\s'",]*)"""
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
        k = run.launch.k or (statistics.median(lengths) if len(rates) == 1 else None)
        run.set_draft_length(k)
        # The estimated counts are rounded, which shows in a rate near zero.
        run.rate = min((run.mean_length - 1) / k, 1) if k else None
        if rates == {1}:
            run.notes.append(_OWN_RATE)


class Sglang(Reader):
    markers = (
        *("Decode batch", "accept len:", "server_args=", "server is fired up"),
        *("--model", "--speculative", "--decode-log"),
    )
    wrapping = Wrapping(
        ("Decode batch", "accept len:"), (loose("Decode batch"), _RUNNING, _FIGURES), re.compile("throughput")
    )

    def __init__(self, splitter: RunSplitter) -> None:
        super().__init__(splitter)
        self._averages: dict[LogRun, Averages] = {}
        #: The flags of the newest command, which may span lines, and the start that they belong to.
        self._flags: dict[str, str] = {}
        self._commanded: Deployment | None = None

    def read(self, line: Line) -> None:
        if "server_args=" in line.text:
            if "speculative_algorithm" in line.text:
                self.splitter.starting(
                    line, **_facts({key: a or b for key, a, b in _ARGUMENT.findall(line.text)})
                )
        elif "server is fired up" in line.text:
            self.splitter.starting(line)
        elif figures := _FIGURES.search(line.text):
            self._interval(line, float(figures[1]), float(figures[2]) if figures[2] else None)
        elif "Decode batch" in line.text and "accept len:" in line.text:
            self.splitter.skip(line)
        elif flags := _typed_flags(line.text):
            launch = self.splitter.starting(line)
            self._flags = (self._flags if launch is self._commanded else {}) | flags
            self._commanded = launch
            self.splitter.starting(line, **{k: v for k, v in _facts(self._flags).items() if v})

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


def _typed_flags(text: str) -> dict[str, str]:
    if "--" not in text:
        return {}
    found = {key: match[1] for key, flag in _FLAGS.items() if (match := re.search(flag + _VALUE, text))}
    # A sentence that names a flag goes on with a plain word.
    return {
        key: value
        for key, value in found.items()
        if not re.fullmatch(r"(?!eagle|nextn|ngram)[a-z]{1,4}", value)
    }


def _facts(names: dict[str, str]) -> dict[str, str | int | None]:
    numbers = {key: int(value) for key, value in names.items() if re.fullmatch(r"[0-9]{1,6}", value)}
    # Its number of draft tokens includes the target's own. For a chain it is ignored, and the steps count.
    stepwise = (
        names.get("speculative_algorithm", "EAGLE").upper().startswith(("EAGLE", "NEXTN", "STANDALONE"))
    )
    steps = (
        numbers.get("speculative_num_steps")
        if stepwise and numbers.get("speculative_eagle_topk") == 1
        else None
    )
    model, method = names.get("model_path"), names.get("speculative_algorithm")
    drafter = names.get("speculative_draft_model_path")
    return {
        "model": model,
        # SGLang runs a model's own MTP head under EAGLE's name.
        "method": "mtp" if method == "EAGLE" and drafter in (None, model) else method,
        "drafter": drafter,
        "k": steps or max(numbers.get("speculative_num_draft_tokens", 0) - 1, 0) or None,
        "log_interval": numbers.get("decode_log_interval") or Deployment.log_interval,
    }

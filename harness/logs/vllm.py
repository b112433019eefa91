"""vLLM's server log. V1 prints the counts of each interval, and V0 those since the start."""

import math
import re

from specparity.backends import Counters
from specparity.logs.lines import COUNT, Line, count, loose
from specparity.logs.reader import Reader, Wrapping
from specparity.logs.runs import LogRun, drafts_behind, from_figures, growth
from specparity.logs.splitter import RunSplitter

V0 = "vLLM V0 log"
_V1 = "vLLM log"
_V0_NOTE = (
    "vLLM V0 counts tokens as accepted even after a rejection, so its rate is higher than V1's would be."
)

# The marks are those of a table or a list that the counts were copied into.
_V1_COUNTS = loose(rf"Accepted: ({COUNT}) (?:tokens)?[,;|*\s-]*Drafted: ({COUNT}) (?:t|[,;](?!\d|$))")
_POSITIONS = loose(r"Per-position acceptance rate: ((?:[01]\.\d{3}(?!\d)[,\s]*)+)(Avg)?")
_MEAN_LENGTH = loose(r"Mean acceptance length: (\d{1,4}\.\d\d)")
# The first releases said "tokens tokens".
_V0_COUNTS = loose(
    ".{1,20}?".join(
        rf"Number of {name}(?: tokens)+: ({COUNT})"
        for name in ("speculative", "accepted", "draft", "emitted")
    )
    + r"(\.)?"
)
# Unlike a heading or a grep command that only names the metrics.
_HAS_FIGURES = loose(r"Spec\w+ metrics: (?:Mean|Draft) |Accepted: \d+ tokens, Drafted")
_OLDER_WORDING = loose("metrics: Draft")
_WRAPPING = Wrapping(
    ("SpecDecoding", "Speculative metrics", "Mean acceptance", "Accepted:", "Number of speculative"),
    (loose(r"Spec\w+ metrics"), _MEAN_LENGTH, loose(r"Accepted: \d"), _V1_COUNTS, _POSITIONS, _V0_COUNTS),
    loose(r"Avg Draft|emitted(?: tokens)+: \d+\."),
)
_START = re.compile(
    r"Initializing an? (?:V\d )?LLM engine|non-default args:|API server version|Started server process"
    r"|(?:^[>\s]*|[$#+/] ?|=\S+ )vllm serve |--speculative[-_]config[ =]+['\"]"
)
_MODEL = re.compile(r"""(?:with config: model=|'model(?:_tag)?': |vllm serve )['"]?([\w/.~][^\s'",]*)""")
# As a dataclass prints itself, as a dict does, and as it is typed.
_SPECULATION = re.compile(r"SpeculativeConfig\((.{0,2000}?)\)|speculative[-_]config\W{1,5}(\{.{0,2000}?\})")
_SETTING = re.compile(r"""(\w+)\\?['"]?\s*[=:]\s*(?:\\?['"]([^'"\\]+)|(\d{1,4}))""")


class Vllm(Reader):
    markers = (
        *_WRAPPING.openers,
        "LLM engine",
        "non-default args",
        "API server version",
        "Started server process",
        "vllm serve ",
        "--speculative",
    )
    wrapping = _WRAPPING

    def __init__(self, splitter: RunSplitter) -> None:
        super().__init__(splitter)
        self._totals: dict[LogRun, Counters] = {}

    def read(self, line: Line) -> None:
        if counts := _V1_COUNTS.search(line.text):
            self._interval(line, counts)
        elif counts := _V0_COUNTS.search(line.text):
            self._total(line, counts)
        elif _HAS_FIGURES.search(line.text):
            self.splitter.skip(line)
        elif _START.search(line.text):
            self.splitter.starting(line, **_facts(line.text))

    def _interval(self, line: Line, counts: re.Match[str]) -> None:
        accepted, drafted = map(count, counts.groups())
        rates = _rates(line, accepted, drafted)
        drafts: float | None
        if rates:
            drafts = _drafts(accepted, drafted, rates)
        else:
            length = _MEAN_LENGTH.search(line.text)
            drafts = drafts_behind(accepted, float(length[1])) if length else None
        counters = from_figures(drafted, accepted, drafts, rates)
        if not self.splitter.possible(line, counters):
            return None
        # What a line starts with, and whether it has a mean length, tells releases apart.
        wording = str(bool(_MEAN_LENGTH.search(line.text))) if _OLDER_WORDING.search(line.text) else ""
        run = self.splitter.run_of(line, _V1, wording)
        if rates and run.latest and len(run.latest.accepted_per_position) not in (0, len(rates)):
            run = self.splitter.run_of(line, _V1, wording, restarted=True)
        run.launch.k = len(rates) or run.launch.k
        return run.add(counters)

    def _total(self, line: Line, counts: re.Match[str]) -> None:
        if not (counts[5] or line.ended):
            return self.splitter.skip(line)
        k, accepted, drafted, emitted = map(count, counts.groups()[:4])
        total = from_figures(drafted, accepted, drafted / max(k, 1))
        if not self.splitter.possible(line, total):
            return None
        run = self.splitter.run_of(line, V0, str(k))
        added = growth(self._totals.get(run), total)
        if added is None:
            run = self.splitter.run_of(line, V0, str(k), restarted=True)
        self._totals[run] = total
        run.launch.k, run.notes = k, [_V0_NOTE]
        run.mean_length = emitted / total.drafts if total.drafts else None
        return run.add(added or total)


def _rates(line: Line, accepted: int, drafted: int) -> tuple[float, ...]:
    """Empty unless the list is whole: one that was cut would pass for a smaller k."""
    match = _POSITIONS.search(line.text)
    if not match:
        return ()
    rates = tuple(map(float, re.findall(r"[\d.]+", match[1])))
    ends_line = line.ended and not match[1].rstrip().endswith(",")
    closed = match[2] or (ends_line and _OLDER_WORDING.search(line.text))
    return rates if closed or (accepted and _all_full(accepted, drafted, rates)) else ()


def _drafts(accepted: int, drafted: int, rates: tuple[float, ...]) -> float:
    """The line does not say how many there were. Mostly each has k tokens, which gives the exact number."""
    fewest = math.ceil(drafted / len(rates))
    if not sum(rates) or _all_full(accepted, drafted, rates):
        return fewest
    return max(accepted / sum(rates), fewest)


def _all_full(accepted: int, drafted: int, rates: tuple[float, ...]) -> bool:
    k = len(rates)
    # Each rate is printed with three decimals.
    return drafted % k == 0 and abs(accepted * k - sum(rates) * drafted) <= 0.0005 * k * drafted


def _facts(text: str) -> dict[str, str | int | None]:
    facts: dict[str, str | int | None] = {}
    if model := _MODEL.search(_SPECULATION.sub("", text)):
        facts["model"] = model[1]
    if speculation := _SPECULATION.search(text):
        pairs = _SETTING.findall(speculation[1] or speculation[2] or "")
        names = {key: name for key, name, _ in pairs if name}
        drafter = names.get("model") or names.get("draft_model")
        lookup = drafter in ("ngram", "[ngram]")
        facts["method"], facts["drafter"] = ("ngram", None) if lookup else (names.get("method"), drafter)
        facts["k"] = next((int(k) for key, _, k in pairs if k and key.startswith("num_spec")), None)
    return facts

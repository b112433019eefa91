"""Counts that are given for each request or step, and that add up. A new format is an entry in FORMATS."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from specparity.backends import Counters
from specparity.logs.lines import COUNT, Line, count, loose
from specparity.logs.reader import Reader, Wrapping
from specparity.logs.runs import LogRun, from_figures, from_length, growth
from specparity.logs.splitter import RunSplitter


def _keys(*, drafter: str = "", **keys: str) -> tuple[re.Pattern[str], ...]:
    """A pattern for each key, as JSON, Python, JavaScript, YAML and logfmt write it."""
    key = r"""(?<![A-Za-z_\\]){}["']?\s*[:=]\s*"""
    numbers = [
        key.format(name) + rf"\"?(?P<{role}>{COUNT})(?!\.\d*[1-9])"
        for role, names in keys.items()
        for name in names.split()
    ]
    texts = [key.format(name) + r"""["'](?P<drafter>[^"']+)["']""" for name in drafter.split()]
    return tuple(map(re.compile, numbers + texts))


@dataclass(frozen=True, kw_only=True)
class CountFormat:
    name: str
    #: A record begins on a line that has one of these.
    markers: tuple[str, ...]
    #: Their groups are named drafted, accepted, drafts (verification steps), generated (output tokens),
    #: drafter, or row (a name that comes once in each run).
    fields: tuple[re.Pattern[str], ...]
    #: What follows the last field of a record, which may span lines.
    end: str = r"\}"
    #: Text that repeats counts which come again later.
    repeats: str | None = None
    #: Whether a record is the sum of the requests printed before it, and so ends their run.
    is_total: bool = False


FORMATS = (
    CountFormat(
        name="llama.cpp timings",
        markers=("draft_n",),
        fields=_keys(drafted="draft_n", accepted="draft_n_accepted"),
        # With timings_per_token each chunk has the counts so far, and with --verbose a reply has them twice.
        repeats=r'^.*"(?:finish_reason":\s*null|stop":\s*false).*|__verbose.{0,99999}?timings[^}]*',
    ),
    CountFormat(
        name="LM Studio stats",
        markers=("draft_tokens_count", "DraftTokensCount", 'draft_model"', "draft_model'", "DraftModelKey"),
        fields=_keys(
            drafted="total_draft_tokens_count totalDraftTokensCount",
            accepted="accepted_draft_tokens_count acceptedDraftTokensCount",
            drafter="draft_model used_draft_model_key usedDraftModelKey",
        ),
    ),
    CountFormat(
        name="Ollama log",
        markers=("decode stats", " drafted="),
        fields=_keys(drafted="drafted", accepted="accepted", drafts="iterations"),
        end="avg_draft",
    ),
    CountFormat(
        name="SGLang meta_info",
        markers=("meta_info", "spec_verify_ct", "spec_accept", "spec_num_", "spec_draft_", "spec_proposed_"),
        fields=_keys(
            drafted="spec_draft_token_num spec_proposed_drafts spec_num_proposed_drafts",
            accepted="spec_accept_token_num spec_accepted_drafts spec_num_correct_drafts",
            drafts="spec_verify_ct",
            generated="completion_tokens",
        ),
        end=r"\}\s*\}",
    ),
    CountFormat(
        name="TabbyAPI log",
        markers=("Draft:", " generated in "),
        fields=(loose(rf"Draft: (?P<accepted>{COUNT}) / (?P<drafted>{COUNT}) tokens"),),
        end=r"tokens\s*accepted",
    ),
    CountFormat(
        name="TensorRT-LLM statistics",
        markers=("specDecodingStats",),
        fields=_keys(
            drafted="numDraftTokens", accepted="numAcceptedTokens", drafts="numRequestsWithDraftTokens"
        ),
    ),
    CountFormat(
        name="vLLM request metrics",
        markers=('"speculative_decoding"', "'speculative_decoding'"),
        fields=_keys(
            drafted="num_draft_tokens", accepted="num_accepted_draft_tokens", drafts="num_spec_steps"
        ),
    ),
    CountFormat(
        name="mtp-bench",
        markers=(" pred=",),
        fields=(
            re.compile(r"(?<!\S)(?P<row>[\w-]+) +(?:prompt|pred)="),
            *_keys(drafted="draft", accepted="acc"),
        ),
        end="rate=",
    ),
    CountFormat(
        name="mtp-bench",
        markers=("total_draft",),
        fields=_keys(drafted="total_draft", accepted="total_draft_accepted"),
        is_total=True,
    ),
)
_CUT = "its counts look cut off"
_LENGTH_ALONE = "These replies give no drafted tokens, only steps, so the rate is an estimate or is missing."


@dataclass
class RequestRuns:
    """What the readers of all these formats share, since one's total may sum up another's requests."""

    newest: LogRun | None = None
    rows: set[str] = field(default_factory=set)


class Counts(Reader):
    def __init__(self, splitter: RunSplitter, format: CountFormat, shared: RequestRuns) -> None:
        super().__init__(splitter)
        self._format, self._shared = format, shared
        self._uncounted: set[LogRun] = set()
        self.markers = format.markers
        # A reply may name its drafter twice.
        self._once = tuple(pattern for pattern in format.fields if "drafter" not in pattern.groupindex)
        self.wrapping = Wrapping(format.markers, self._once, re.compile(format.end))

    def read(self, line: Line) -> None:
        text = re.sub(self._format.repeats, "", line.text) if self._format.repeats else line.text
        for record in self._records(text, ended=line.ended):
            numbers = {role: count(record[role]) for role in record.keys() - {"row", "drafter"}}
            drafted, drafts = numbers.get("drafted"), numbers.get("drafts")
            if drafted is not None and "accepted" in numbers:
                # Ollama also counts the steps in which it chose not to draft.
                counters = from_figures(drafted, numbers["accepted"], drafts and min(drafts, drafted))
                if self.splitter.possible(line, counters):
                    self._add(line, counters, record)
            elif drafted or "accepted" in numbers:
                self.splitter.skip(
                    line, _CUT if line.ended else f"{_CUT}. If not, end the file with a newline"
                )
            elif drafts and "generated" in numbers:
                run = self.splitter.run_of(line, self._format.name, "lengths")
                run.add(from_length(numbers["generated"] / drafts, drafts))
                self._uncounted.add(run)

    def finish(self) -> None:
        for run in self._uncounted:
            run.counted, run.notes = False, [_LENGTH_ALONE]
            run.set_draft_length(run.launch.k)

    def _records(self, text: str, *, ended: bool) -> Iterator[dict[str, str]]:
        """A record ends where the format says, or where one of its keys comes again."""
        found = sorted(
            (match for pattern in self._format.fields for match in pattern.finditer(text)),
            key=re.Match.start,
        )
        # A number that the source ends with may have been cut.
        if found and not ended and found[-1].end() == len(text) and text[-1].isdigit():
            found.pop()
        matches: list[re.Match[str]] = []
        for match in found:
            between = text[matches[-1].end() : match.start()] if matches else ""
            again = match.re in self._once and any(earlier.re is match.re for earlier in matches)
            if again or re.search(self._format.end, between):
                yield _merged(matches)
                matches = []
            matches.append(match)
        yield _merged(matches)

    def _add(self, line: Line, counters: Counters, record: dict[str, str]) -> None:
        shared, name = self._shared, self._format.name
        if self._format.is_total:
            # What the total has beyond the requests are those that a paste left out.
            rest = shared.newest and growth(Counters.total(shared.newest.clusters), counters)
            run = shared.newest if rest and rest.accepted <= rest.drafted else None
            counters = rest if run and rest else counters
            run = run or self.splitter.run_of(line, name, restarted=True)
            run.add(counters)
            self.splitter.end(run)
            shared.newest = None
            return
        drafter, row = record.get("drafter", ""), record.get("row")
        run = self.splitter.run_of(line, name, drafter, restarted=row in shared.rows)
        if run is not shared.newest:
            shared.newest, shared.rows = run, set()
        if row:
            shared.rows.add(row)
        if drafter:
            run.launch.method, run.launch.drafter = "draft_model", self.splitter.public(drafter)
        run.add(counters)


def _merged(matches: list[re.Match[str]]) -> dict[str, str]:
    return {role: value for match in matches for role, value in match.groupdict().items()}

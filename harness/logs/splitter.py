"""Tells the runs in one source apart: by who printed a line, and by what has started since."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from specparity.backends import Counters, UsageError
from specparity.backends.redaction import is_secret
from specparity.cases.limits import LONGEST_DRAFT, MOST_LOG_RUNS
from specparity.logs.lines import Line
from specparity.logs.runs import Deployment, LogRun

_MOST_WARNINGS = 3
_TOO_LONG = f"its counts imply drafts beyond the limit of {LONGEST_DRAFT:,} tokens"

_Key = TypeVar("_Key", bound=tuple[str, ...])
_Value = TypeVar("_Value")


@dataclass
class _Start:
    process: str
    launch: Deployment = field(default_factory=Deployment)
    #: The formats whose figures have followed it.
    formats: set[str] = field(default_factory=set)


class RunSplitter:
    def __init__(self, source: str) -> None:
        self.source = source
        self.runs: list[LogRun] = []
        self._open: dict[tuple[str, str, str, str], LogRun] = {}
        #: By origin and process. The newest of an origin is also under no process.
        self._starts: dict[tuple[str, str], _Start] = {}
        self._skipped = 0

    def starting(self, line: Line, **facts: Any) -> Deployment:
        """The line is one that an engine prints as it starts, so the figures before it are another run's."""
        origin, process = line.origin, line.process
        start = self._starts.get((origin, process)) or self._starts.get((origin, ""))
        if start is None or start.formats or (process and start.process not in ("", process)):
            start = _Start(process)
            self._open = _outliving(self._open, origin, process)
            self._starts = _outliving(self._starts, origin, process)
        start.process = start.process or process
        self._starts[origin, process] = self._starts[origin, ""] = start
        for name, value in facts.items():
            setattr(start.launch, name, self.public(value))
        return start.launch

    @staticmethod
    def public(name: _Value) -> _Value | None:
        """A model's name may be a URL with a password in it."""
        return None if is_secret("", name) else name

    def end(self, run: LogRun) -> None:
        self._open = {key: other for key, other in self._open.items() if other is not run}

    def run_of(self, line: Line, format: str, variant: str = "", *, restarted: bool = False) -> LogRun:
        """The run that a server's line belongs to. Lines of different variants never share one."""
        key = (line.origin, line.process, format, variant)
        if restarted or key not in self._open:
            self._open[key] = self.new_run(line, format, self.launch_before(line, format, once=True))
        return self._open[key]

    def launch_before(self, line: Line, format: str, *, once: bool = False) -> Deployment:
        """A server may be measured many times, but `once` a second server of its kind is not taken for it."""
        start = self._starts.get((line.origin, line.process)) or self._starts.get((line.origin, ""))
        if start is None or (once and format in start.formats):
            return Deployment()
        start.formats.add(format)
        return replace(start.launch)

    def new_run(self, line: Line, format: str, launch: Deployment) -> LogRun:
        if len(self.runs) == MOST_LOG_RUNS:
            raise UsageError(
                f"{self.source}:{line.number}: More than {MOST_LOG_RUNS:,} runs, the limit. Split the file."
            )
        self.runs.append(LogRun(source=self.source, line=line.number, format=format, launch=launch))
        return self.runs[-1]

    def possible(self, line: Line, counters: Counters) -> bool:
        if not 0 <= counters.accepted <= counters.drafted:
            self.skip(line, f"{counters.accepted} tokens cannot be accepted out of {counters.drafted}")
        elif _draft_length(counters) > LONGEST_DRAFT:
            self.skip(line, _TOO_LONG)
        else:
            return True
        return False

    def possible_runs(self) -> list[LogRun]:
        """Lines that are each possible can still add up to what is not."""
        kept = []
        for run in self.runs:
            lengths = (run.launch.k or 0, run.mean_length or 0, *map(_draft_length, run.clusters))
            if max(lengths) > LONGEST_DRAFT:
                why = f"The run that begins here is left out, because {_TOO_LONG}."
                warnings.warn(f"{self.source}:{run.line}: {why}", stacklevel=1)
            else:
                kept.append(run)
        return kept

    def skip(self, line: Line, why: str = "its counts are cut off or garbled") -> None:
        self._skipped += 1
        if self._skipped <= _MOST_WARNINGS:
            more = (
                " Further such lines are left out with no warning." if self._skipped == _MOST_WARNINGS else ""
            )
            warnings.warn(
                f"{self.source}:{line.number}: Left out this line, because {why}.{more}", stacklevel=1
            )


def _draft_length(counters: Counters) -> float:
    return counters.drafted / counters.drafts if counters.drafts else 0


def _outliving(entries: dict[_Key, _Value], origin: str, process: str) -> dict[_Key, _Value]:
    """Those of other servers than the one that is starting."""
    return {
        key: entry
        for key, entry in entries.items()
        if key[0] != origin or (process and key[1] not in ("", process))
    }

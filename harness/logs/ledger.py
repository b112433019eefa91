"""Tells the runs in one source apart: by who printed a line, and by what has started since."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

from specparity.backends import Counters, UsageError
from specparity.logs.lines import Line
from specparity.logs.runs import Launch, Run
from specparity.reporting.secrets import is_secret

# A restart every ten minutes for a month. It bounds memory.
_MOST_RUNS = 5000
_MOST_WARNINGS = 3

_Key = TypeVar("_Key", bound=tuple[str, ...])
_Value = TypeVar("_Value")


@dataclass
class _Start:
    process: str
    launch: Launch = field(default_factory=Launch)
    #: The formats whose figures have followed it.
    formats: set[str] = field(default_factory=set)


class Ledger:
    def __init__(self, source: str) -> None:
        self.source = source
        self.runs: list[Run] = []
        self._open: dict[tuple[str, str, str, str], Run] = {}
        #: By origin and process. The newest of an origin is also under no process.
        self._starts: dict[tuple[str, str], _Start] = {}
        self._skipped = 0

    def starting(self, line: Line, **facts: Any) -> Launch:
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
            setattr(start.launch, name, None if is_secret("", value) else value)
        return start.launch

    def run_of(self, line: Line, format: str, variant: str = "", *, restarted: bool = False) -> Run:
        """The run that a server's line belongs to. Lines of different variants never share one."""
        key = (line.origin, line.process, format, variant)
        if restarted or key not in self._open:
            self._open[key] = self.new_run(line, format, self.launch_before(line, format, once=True))
        return self._open[key]

    def launch_before(self, line: Line, format: str, *, once: bool = False) -> Launch:
        """A server may be measured many times, but `once` a second server of its kind is not taken for it."""
        start = self._starts.get((line.origin, line.process)) or self._starts.get((line.origin, ""))
        if start is None or (once and format in start.formats):
            return Launch()
        start.formats.add(format)
        return replace(start.launch)

    def new_run(self, line: Line, format: str, launch: Launch) -> Run:
        if len(self.runs) == _MOST_RUNS:
            raise UsageError(f"{self.source}:{line.number}: More than {_MOST_RUNS:,} runs. Split the file.")
        self.runs.append(Run(source=self.source, line=line.number, format=format, launch=launch))
        return self.runs[-1]

    def possible(self, line: Line, counters: Counters) -> bool:
        fits = 0 <= counters.accepted <= counters.drafted
        if not fits:
            self.skip(line, f"{counters.accepted} tokens cannot be accepted out of {counters.drafted}")
        return fits

    def skip(self, line: Line, why: str = "its figures are cut off or garbled") -> None:
        self._skipped += 1
        if self._skipped <= _MOST_WARNINGS:
            more = " Any more such lines are left out silently." * (self._skipped == _MOST_WARNINGS)
            warnings.warn(f"{self.source}:{line.number}: Left out, as {why}.{more}", stacklevel=1)


def _outliving(entries: dict[_Key, _Value], origin: str, process: str) -> dict[_Key, _Value]:
    """Those of other servers than the one that is starting."""
    return {
        key: entry
        for key, entry in entries.items()
        if key[0] != origin or (process and key[1] not in ("", process))
    }


class Reader:
    """Reads one family of formats. It is shown only the lines that hold one of its markers."""

    markers: ClassVar[tuple[str, ...]]

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    def read(self, line: Line) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """The source has ended."""

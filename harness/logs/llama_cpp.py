"""llama.cpp's server log: a line for each request, and `statistics` lines that repeat them cumulatively."""

import re
from dataclasses import dataclass, field

from specparity.backends import Counters
from specparity.judging.acceptance import is_trained
from specparity.logs.lines import COUNT, Line, count, loose
from specparity.logs.reader import Reader, Wrapping
from specparity.logs.runs import Deployment, LogRun, drafts_behind, from_figures, growth
from specparity.logs.splitter import RunSplitter

_FORMAT = "llama.cpp log"
_REQUEST = loose(rf"\( ({COUNT}) accepted / ({COUNT}) generated")
_MEAN_LENGTH = loose(r"mean (?:len|acceptance length) = (\d{1,4}\.\d\d)")
_POSITIONS = re.compile(r"(?:per position|per pos|rate/pos) = \(((?:[01]\.\d+[,\s]*)+)\)")
_STATISTICS = re.compile(
    rf"statistics\s+([\w-]+): .*?#gen drafts =\s+({COUNT}),.*?#gen tokens =\s+({COUNT}),"
    rf"\s+#acc tokens =\s+({COUNT})(,)?"
)
_START = re.compile(
    r"(?:loading (?P<draft>draft )?model|speculative (?P<method>implementation)) '(?P<name>[^']+)'"
    r"|main: server is listening|task 0 \| processing task"
)
_UPTIME = re.compile(r"(?<![\d.])(\d{1,9})\.(\d\d)\.\d{3}\.\d{3} [A-Z] ")


@dataclass
class _LoggedServer:
    run: LogRun
    seconds: int = 0
    #: The last `statistics` of each method. Several can draft in one server.
    totals: dict[str, Counters] = field(default_factory=dict)


class LlamaCpp(Reader):
    markers = (
        "draft acceptance",
        " accepted /",
        "acc per pos",
        "#gen drafts",
        "model '",
        "speculative implementation",
        "main: server is listening",
        "task 0 | processing",
    )
    wrapping = Wrapping(("draft acceptance",), (loose("draft acceptance"), _REQUEST), re.compile("generated"))

    def __init__(self, splitter: RunSplitter) -> None:
        super().__init__(splitter)
        self._servers: dict[LogRun, _LoggedServer] = {}

    def read(self, line: Line) -> None:
        if request := _REQUEST.search(line.text):
            self._request(line, count(request[2]), count(request[1]))
        elif "draft acceptance" in line.text and "print_timing" in line.text:
            self.splitter.skip(line)
        elif (found := _STATISTICS.search(line.text)) and (found[5] or line.ended):
            drafts, drafted, accepted = map(count, found.groups()[1:4])
            self._statistics(line, found[1], from_figures(drafted, accepted, drafts, _rates(line)))
        elif "acc per pos" in line.text:
            run = self._server(line).run
            if last := run.latest:
                run.latest = from_figures(last.drafted, last.accepted, last.drafts, _rates(line))
        elif start := _START.search(line.text):
            self._start(line, start)

    def _start(self, line: Line, start: re.Match[str]) -> None:
        launch = self.splitter.starting(line)
        if start["method"]:
            _name_method(launch, start["name"])
        elif start["name"]:
            self.splitter.starting(line, **{"drafter" if start["draft"] else "model": start["name"]})

    def _request(self, line: Line, drafted: int, accepted: int) -> None:
        length = _MEAN_LENGTH.search(line.text)
        drafts = drafts_behind(accepted, float(length[1])) if length else None
        counters = from_figures(drafted, accepted, drafts, _rates(line))
        if self.splitter.possible(line, counters):
            self._server(line).run.add(counters)

    def _statistics(self, line: Line, method: str, total: Counters) -> None:
        server = self._server(line)
        if growth(server.totals.get(method), total) is None:
            # The request that was printed just before is the new process's first.
            earlier, server = server.run, self._server(line, restarted=True)
            server.run.latest, earlier.latest = earlier.latest, None
        server.totals[method] = total
        if total.drafted:
            _name_method(server.run.launch, method)

    def _server(self, line: Line, *, restarted: bool = False) -> _LoggedServer:
        run = self.splitter.run_of(line, _FORMAT, restarted=restarted)
        server = self._servers.setdefault(run, _LoggedServer(run))
        if uptime := _UPTIME.search(line.text):
            seconds = 60 * int(uptime[1]) + int(uptime[2])
            if seconds < server.seconds - 1:
                return self._server(line, restarted=True)
            server.seconds = seconds
        return server

    def finish(self) -> None:
        for server in self._servers.values():
            run, total = server.run, Counters.total(server.totals.values())
            if total is None or total.accepted > total.drafted:
                continue
            if not run.clusters:
                run.add(total)
            elif total.drafts and total.drafted == sum(part.drafted for part in run.clusters):
                # They cover the same requests, and say more about them.
                run.mean_length = 1 + total.accepted / total.drafts
                run.per_position = tuple(kept / total.drafts for kept in total.accepted_per_position)


def _rates(line: Line) -> tuple[float, ...]:
    match = _POSITIONS.search(line.text)
    return tuple(map(float, re.findall(r"[01]\.\d+", match[1]))) if match else ()


def _name_method(launch: Deployment, method: str) -> None:
    """Where a lookup helps a trained drafter, it is the trained one that can be dead."""
    if not is_trained(launch.method):
        launch.method = method

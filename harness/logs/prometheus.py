"""Prometheus text, and vLLM's `get_metrics()` as JSON. Counters are cumulative; gauges cover one interval."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from specparity.backends import Counters
from specparity.backends.vllm.counters import total_counters
from specparity.logs.lines import Line, figure, json_members
from specparity.logs.reader import Reader
from specparity.logs.runs import Deployment, LogRun, from_figures, growth
from specparity.logs.sglang import Averages
from specparity.logs.splitter import RunSplitter

_ENGINES = {"vllm": "vLLM", "llamacpp": "llama.cpp", "trtllm": "TensorRT-LLM", "sglang": "SGLang"}
_NAME = rf"({'|'.join(_ENGINES)})[:_](spec_\w+)"
# The bar is what Prometheus's own table leaves in a paste.
_SAMPLE = re.compile(rf"{_NAME}(\{{.*\}})?[ \t|]+(\d{{1,20}}(?:\.\d+)?(?:[eE][+-]\d\d?)?)(?=\s|$)")
# An object whose members are at most flat objects.
_METRIC = re.compile(r"\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}")
_MEMBERS = re.compile(r'"(name|labels|values?)"\s*:\s*')
# Series that differ only in these are parts of one server.
_PART = re.compile(r"engine|(?:token_)?position|\w+_rank|WorkerId")
# total_counters reads the drafts at position 0 alone, which every draft reaches.
_TENSORRT_POSITIONS = {
    "spec_decode_accepted_tokens": "spec_decode_num_accepted_tokens_per_pos",
    "spec_decode_drafted_tokens": "spec_decode_num_drafts",
}
# The tokens that V0's gauge is taken to rest on: about what one request drafts between two readings.
_V0_WEIGHT = 1000
_GAUGES = "These gauges cover only the last few seconds, so any count is an estimate. The log covers more."
_V0 = "vLLM V0's counters count each token many times, so only its acceptance rate gauge is read."

_Labels = tuple[tuple[str, str], ...]


@dataclass
class _ScrapedServer:
    """One server's series, through any number of scrapes."""

    line: Line
    format: str
    launch: Deployment
    #: Those of the scrape that is being read.
    samples: dict[tuple[str, _Labels], float] = field(default_factory=dict)
    run: LogRun | None = None
    total: Counters | None = None
    created: float | None = None
    averages: Averages | None = None

    def values(self, name: str) -> list[float]:
        return [value for (found, _), value in self.samples.items() if found == name]


class Prometheus(Reader):
    markers = (":spec_", "_spec_decode_", "sglang_spec_")

    def __init__(self, splitter: RunSplitter) -> None:
        super().__init__(splitter)
        self._servers: dict[tuple[str, str, _Labels], _ScrapedServer] = {}
        self._decimals = False

    def read(self, line: Line) -> None:
        for engine, name, labels, value in self._samples(line):
            identity = tuple(sorted(label for label in labels.items() if not _PART.fullmatch(label[0])))
            key = (engine, line.origin, identity)
            if key not in self._servers:
                format = f"{_ENGINES[engine]} metrics"
                launch = self.splitter.launch_before(line, format)
                launch.model = launch.model or labels.get("model_name")
                self._servers[key] = _ScrapedServer(line, format, launch)
            server = self._servers[key]
            series = (name.removesuffix("_total"), tuple(sorted(labels.items())))
            if series in server.samples:
                self._close_scrape(server)
                server.line, server.samples = line, {}
            server.samples[series] = value

    def finish(self) -> None:
        for server in self._servers.values():
            self._close_scrape(server)
            if server.averages:
                server.averages.finish()

    def _samples(self, line: Line) -> Iterator[tuple[str, str, dict[str, str], float]]:
        from prometheus_client.parser import text_string_to_metric_families

        if match := _SAMPLE.search(line.text):
            if not line.ended and self._decimals and not re.search(r"\.\d+(e.\d\d)?\s*$", line.text):
                return self.splitter.skip(line)
            self._decimals = "." in match[4]
            for family in text_string_to_metric_families(f"series{match[3] or ''} {match[4]}"):
                yield match[1], match[2], family.samples[0].labels, family.samples[0].value
            return None
        for text in _METRIC.findall(line.text):
            metric = dict(json_members(_MEMBERS, text))
            if named := re.fullmatch(_NAME, str(metric.get("name"))):
                labels = {str(name): str(label) for name, label in dict(metric.get("labels", {})).items()}
                for place, number in enumerate(metric["values"] if "values" in metric else [metric["value"]]):
                    yield named[1], named[2], labels | {"position": str(place)}, figure(number)
        return None

    def _close_scrape(self, server: _ScrapedServer) -> None:
        lengths = [length for length in server.values("spec_accept_length") if length >= 1]
        drafted, accepted = (
            server.values(f"spec_decode_num_{kind}_tokens") for kind in ("draft", "accepted")
        )
        if lengths:
            server.averages = server.averages or Averages(self._new_run(server, _GAUGES))
            rates = server.values("spec_accept_rate")
            # Ranks repeat each other or have gauges of their own, and no weights are given.
            rate = sum(rates) / len(lengths) if rates else None
            server.averages.add(sum(lengths) / len(lengths), rate, server.launch.log_interval)
        elif rates := [rate for rate in server.values("spec_decode_draft_acceptance_rate") if rate <= 1]:
            run = server.run = server.run or self._new_run(server, _V0)
            weight = min(sum(drafted), _V0_WEIGHT) if drafted else _V0_WEIGHT
            run.counted, run.latest = False, from_figures(weight, weight * max(rates), None)
        elif len(drafted) != len(accepted):
            # Half a scrape must not look like a dead drafter.
            self.splitter.skip(server.line, "the counter of drafted or of accepted tokens is missing")
        elif (total := _counters(server)) and self.splitter.possible(server.line, total):
            self._add(server, total)

    def _add(self, server: _ScrapedServer, total: Counters) -> None:
        created = min(server.values("spec_decode_num_draft_tokens_created"), default=server.created)
        added = growth(server.total, total) if server.created in (None, created) else None
        if server.run is None or added is None:
            server.run = self._new_run(server)
        server.run.add(added or total)
        server.total, server.created = total, created

    def _new_run(self, server: _ScrapedServer, *notes: str) -> LogRun:
        run = self.splitter.new_run(server.line, server.format, replace(server.launch))
        run.notes += notes
        return run


def _counters(server: _ScrapedServer) -> Counters | None:
    places = (
        (name, next((text for key, text in labels if key.endswith("position")), "0"), value)
        for (name, labels), value in server.samples.items()
    )
    total = total_counters(
        (_TENSORRT_POSITIONS.get(name, name), int(place), value)
        for name, place, value in places
        if re.fullmatch(r"\d{1,4}", place)
    )
    if total and sum(total.accepted_per_position) != total.accepted:
        return replace(total, accepted_per_position=())
    return total

"""Our own JSON: a run's report, a comparison's candidate, and what this command prints."""

import re
from typing import Any

from specparity.backends import Counters, UsageError
from specparity.logs.lines import Line, figure, json_members
from specparity.logs.reader import Reader
from specparity.logs.runs import Deployment, LogRun, drafts_behind, from_figures
from specparity.reporting.report import SCHEMA
from specparity.specs import parse_spec

_FORMAT = "specparity report"
# Results are searched past, not parsed: they are nearly all of a large report.
_MEMBERS = re.compile(r'"(schema|setup|specs|runs|comparisons)"\s*:\s*')


class Reports(Reader):
    markers = ('"schema"',)

    def read(self, line: Line) -> None:
        model = None
        for key, value in json_members(_MEMBERS, line.text):
            if key == "schema" and value != SCHEMA:
                raise UsageError(
                    f"{self.splitter.source}:{line.number}: This looks like a specparity report with "
                    f"schema {value!r}, and this release reads schema {SCHEMA}. Upgrade specparity."
                )
            if key == "setup":
                model = (value or {}).get("model")
            elif key != "schema":
                for entry in value:
                    figures = entry.get("acceptance") or entry.get("candidate") or {}
                    self._entry(line, {"model": model, "drafted": None} | entry | figures)

    def _entry(self, line: Line, entry: dict[str, Any]) -> None:
        rates = tuple(map(figure, entry.get("per_position") or ()))
        length = figure(entry.get("mean_length") or 0)
        if "clusters" in entry:
            clusters = [_cluster(*map(figure, row)) for row in entry["clusters"]]
        elif entry["drafted"] is None:
            return
        else:
            drafted, accepted = figure(entry["drafted"]), figure(entry["accepted"])
            drafts = drafts_behind(accepted, length) or (drafted / len(rates) if rates else None)
            clusters = [from_figures(drafted, accepted, drafts, rates)]
        if all(self.splitter.possible(line, cluster) for cluster in clusters):
            run = self.splitter.new_run(line, str(entry.get("format", _FORMAT)), _launch(entry))
            for cluster in clusters:
                run.add(cluster)
            run.counted = entry["drafted"] is not None
            run.rated = run.counted or entry["rate"] is not None
            run.rate = None if run.counted else min(figure(entry["rate"] or 0), 1)
            run.mean_length, run.per_position = length or None, rates


def cluster_rows(run: LogRun) -> list[list[int]]:
    """Kept in our JSON, so that it is as good a baseline as the log was."""
    return [
        [part.drafted, part.accepted, part.drafts or 0, *part.accepted_per_position] for part in run.clusters
    ]


def _cluster(drafted: float, accepted: float, drafts: float, *positions: float) -> Counters:
    return from_figures(drafted, accepted, drafts, tuple(kept / (drafts or 1) for kept in positions))


def _launch(entry: dict[str, Any]) -> Deployment:
    launch = Deployment(model=str(entry["model"]) if entry["model"] else None)
    if entry.get("spec"):
        launch.label = str(entry["spec"])
        spec = parse_spec(launch.label)
        launch.method, launch.drafter, launch.k = spec.method, spec.model, spec.k
    return launch

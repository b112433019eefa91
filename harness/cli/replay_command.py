"""`specparity replay`."""

import signal
import sys
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from specparity.backends import UsageError
from specparity.backends.worker.client import find_python
from specparity.bundles.loading import Bundle, load_bundle
from specparity.bundles.replaying import replay_bundle, require_trust
from specparity.cli.output import EXIT_USAGE, CommandOutput
from specparity.cli.progress import TerminalProgress
from specparity.judging.outcomes import combine
from specparity.judging.verdicts import Outcome
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Report
from specparity.reporting.schema import release_name
from specparity.reporting.terminal import STYLES, render_report

# `git bisect run` skips a commit at 125, and stops from 128 on. It would take our 2 and 3 for "bad".
_SKIP, _ABORT = 125, 128
_WORDS = {Outcome.FAIL: "fails", Outcome.PASS: "passes", Outcome.INCONCLUSIVE: "cannot tell"}


class _Replayed(NamedTuple):
    python: str | None
    report: Report


def replay_command(
    path: str, pythons: Sequence[str], output: CommandOutput, *, trust: bool, bisect: bool
) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if bisect and pythons[1:]:
            raise UsageError("--bisect tests one build. Give one --python.")
        for python in pythons:
            find_python(python)
        bundle = load_bundle(path)
        require_trust(bundle, trust or consents(bundle, output))
        # A release that does not start is an answer among others, and a commit to skip.
        lenient = bisect or len(pythons) > 1
        replays = [_replay(bundle, python, output, lenient=lenient) for python in [*pythons] or (None,)]
    except (UsageError, KeyboardInterrupt) as error:
        if not bisect:
            raise
        output.error(str(error) or "Interrupted.")
        return _ABORT
    status = _show_several(replays, output) if replays[1:] else output.show(replays[0].report)
    return _SKIP if bisect and status >= EXIT_USAGE else status


def consents(bundle: Bundle, output: CommandOutput) -> bool:
    if not (bundle.needs_trust and sys.stdin and sys.stdin.isatty()):
        return False
    output.stderr.print("The bundle has settings that could run code or reach another machine:")
    for setting in bundle.needs_trust:
        output.stderr.print(Text(f"  {one_line(setting)}", "yellow"))
    output.stderr.print(Text("Apply them? [y/N] "), end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("The bundle's settings were declined, so nothing was run.")
    return True


def _replay(bundle: Bundle, python: str | None, output: CommandOutput, *, lenient: bool) -> _Replayed:
    try:
        with TerminalProgress(output.stderr) as progress:
            return _Replayed(python, replay_bundle(bundle, python=python, trust=True, progress=progress))
    except UsageError as error:
        if not lenient:
            raise
        return _Replayed(
            python, Report(outcome=Outcome.INCONCLUSIVE, results=(), findings=(), notes=(str(error),))
        )


def _show_several(replays: Sequence[_Replayed], output: CommandOutput) -> int:
    """As one report, with each release's own under `replays`."""
    reports = [report for _, report in replays]
    whole = Report(
        outcome=combine([report.outcome for report in reports]),
        results=tuple(result for report in reports for result in report.results),
        findings=tuple(finding for report in reports for finding in report.findings),
    )
    versions = [
        release_name(report.setup.get("engine_version"), report.setup.get("engine_commit")) or "?"
        for report in reports
    ]
    rows = [
        Text.assemble(
            (f"{_WORDS[report.outcome]:<13}", STYLES[report.outcome]),
            one_line(f"{version:<{max(map(len, versions))}}  {python}"),
        )
        for version, (python, report) in zip(versions, replays, strict=True)
    ]
    own = [{"python": python, **report.to_dict()} for python, report in replays]
    text = Text("\n\n").join([*map(render_report, reports), Text("\n").join(rows)])
    output.present(text, whole.to_dict() | {"replays": own})
    return whole.exit_code

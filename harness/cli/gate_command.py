"""`specparity gate` and `specparity merge`."""

import signal
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from rich.text import Text

from specparity.backends import UsageError
from specparity.cli.output import EXIT_USAGE, Output
from specparity.gate.assessment import Scope
from specparity.gate.attempt import Attempt
from specparity.gate.devices import Devices
from specparity.gate.dispatch import Runner
from specparity.gate.gate_file import load_gate
from specparity.gate.local import LocalRunner
from specparity.gate.on_ray import RayRunner
from specparity.gate.scoping import check_machine, make_scope
from specparity.gate.steps import Done
from specparity.gate.terminal import describe_step, plan, render_gate
from specparity.judging.verdicts import Outcome
from specparity.reporting.escaping import one_line
from specparity.reporting.report import EXIT_CODES, SCHEMA


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    file: str
    init: bool
    dry_run: bool
    baselines: Sequence[str]
    pythons: Sequence[str]
    patterns: Sequence[str]
    shard: str | None
    jobs: int | None
    devices: str | None
    ray: str | None
    fresh: bool
    out: str


def gate_command(options: GateOptions, output: Output) -> int:
    if options.init:
        return _init(options.file, output)
    out = Path(options.out).expanduser()
    scope = make_scope(
        load_gate(options.file),
        out,
        baselines=options.baselines,
        patterns=options.patterns,
        shard=options.shard,
        pythons=options.pythons,
    )
    check_machine(scope, runs_here=options.ray is None)
    attempt = Attempt(scope, out)
    if options.dry_run:
        output.present(*plan(scope, recorded=len(attempt.earlier(fresh=options.fresh))))
        return 0
    # Ray tells of a lost node on stdout, which is for the answer alone.
    with redirect_stdout(sys.stderr), closing(_runner(options, scope)) as runner:
        # After the runner is made, since Ray sets a handler of its own.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        try:
            for cell, event in attempt.run(runner, fresh=options.fresh):
                output.stderr.print(_progress(attempt, cell.id, event))
        except KeyboardInterrupt:
            notes = ["Interrupted. Run the same command again to resume."]
        except UsageError as error:
            # A full disk must not hide a new finding.
            if attempt.document()["outcome"] != Outcome.FAIL:
                raise
            notes = [str(error)]
        else:
            notes = []
    return _conclude(attempt, output, notes)


def merge_command(
    file: str, folders: Sequence[str], baselines: Sequence[str], out: str, output: Output
) -> int:
    folder = Path(out).expanduser()
    attempt = Attempt(make_scope(load_gate(file), folder, baselines=baselines), folder)
    attempt.merge([Path(name) for name in folders])
    return _conclude(attempt, output, [])


def _init(file: str, output: Output) -> int:
    path = Path(file).expanduser()
    if path.exists():
        raise UsageError(f"{file} exists already, and was left as it is. Give another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files("specparity.gate").joinpath("example.toml").read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}. Give another name.") from error
    said = f"Wrote {file}. `specparity gate {file} --dry-run` shows what it would run."
    output.present(Text(one_line(said)), {"schema": SCHEMA, "file": file})
    return 0


def _runner(options: GateOptions, scope: Scope) -> Runner:
    if options.ray is not None:
        if options.devices is not None:
            raise UsageError("Ray shares out the GPUs itself. Leave out --devices.")
        return RayRunner(options.ray, options.jobs, scope.cells)
    devices = Devices(options.devices, options.jobs or 1)
    devices.check(scope.cells)
    return LocalRunner(options.jobs or 1, devices)


def _progress(attempt: Attempt, cell: str, event: Done | str) -> Text:
    if isinstance(event, str):
        return Text(one_line(f"{cell}: {event}"), "dim")
    record = attempt.records[event.step.key]
    verdicts = Counter(result["verdict"] for result in (record.report["results"] if record.report else ()))
    said = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    said = said or ", ".join(gap["what"] for gap in record.gaps)
    count = f"[{len(attempt.records)}/{len(attempt.keys)}]"
    kept = " (from the journal)" * (event.record is None)
    return Text(one_line(f"{count} {cell}: {describe_step(event.step)}: {said}{kept}"))


def _conclude(attempt: Attempt, output: Output, notes: Sequence[str]) -> int:
    """The answer is shown even if it cannot be saved."""
    document = attempt.document(*notes)
    outcome = Outcome(document["outcome"])
    broken = any(gap["what"] == "error" for record in attempt.records.values() for gap in record.gaps)
    try:
        attempt.save(document)
    except UsageError as error:
        output.present(render_gate(document), document)
        output.error(str(error))
        broken = True
    else:
        output.present(render_gate(document), document)
        output.stderr.print(Text(one_line(f"Reports: {attempt.journal.out / 'report.html'}"), "dim"))
    return EXIT_USAGE if broken and outcome is not Outcome.FAIL else EXIT_CODES[outcome]

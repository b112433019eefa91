"""`specparity gate` and `specparity merge`."""

import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stdout, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from rich.text import Text

from specparity.backends import UsageError
from specparity.cli.output import EXIT_USAGE, CommandOutput
from specparity.collecting import interruptible
from specparity.gate.assessment import Scope
from specparity.gate.candidates import candidate_of_pipeline
from specparity.gate.devices import Devices
from specparity.gate.dispatch import CellRunner
from specparity.gate.gate_file import baselines_in, load_gate
from specparity.gate.journal import Journal
from specparity.gate.local import LocalRunner
from specparity.gate.on_ray import RayRunner
from specparity.gate.paths import user_path
from specparity.gate.run import GateRun
from specparity.gate.scoping import check_machine, make_scope
from specparity.gate.steps import StepEvent
from specparity.gate.terminal import describe_step, plan, render_gate
from specparity.judging.verdicts import Outcome
from specparity.reporting.escaping import one_line
from specparity.reporting.report import EXIT_CODES, SCHEMA
from specparity.reporting.wording import verdict_counts
from specparity.saving import OutFolder

_NOT_ENDED = "The gate has not ended. If it is not running, run it again to resume."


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
    allow_known_bugs: bool
    candidate: str | None
    out: str


def gate_command(options: GateOptions, output: CommandOutput) -> int:
    if options.init:
        return _init(options.file, output)
    folder = (
        None
        if options.dry_run
        else output.claim(options.out, options.baselines or baselines_in(options.file))
    )
    out = user_path(options.out)
    if folder:
        Journal(out).supersede()
    scope = make_scope(
        load_gate(options.file, allow_known_bugs=options.allow_known_bugs),
        out,
        baselines=options.baselines,
        patterns=options.patterns,
        shard=options.shard,
        pythons=options.pythons,
    )
    check_machine(scope, runs_here=options.ray is None)
    run = GateRun(scope, out, options.candidate or candidate_of_pipeline())
    if folder is None:
        output.present(
            *plan(scope, recorded=0 if options.fresh else len(run.resumable(run.journal.records())))
        )
        return 0
    notes = []
    try:
        # Ray tells of a lost node on stdout, which is for the answer alone. It also sets a signal handler.
        with redirect_stdout(sys.stderr), closing(_runner(options, scope)) as runner, interruptible():
            for cell, event in run.run(runner, fresh=options.fresh):
                if isinstance(event, str):
                    output.stderr.print(Text(one_line(f"{cell.id}: {event}"), "dim"))
                    continue
                if run.records[event.step.key].findings:
                    with suppress(UsageError):
                        folder.save(run.document(_NOT_ENDED))
                if event.has_ended:
                    output.stderr.print(_progress(run, cell.id, event))
    except KeyboardInterrupt:
        notes.append("Interrupted. Run the same command again to resume.")
    return _conclude(run, folder, output, notes)


def merge_command(
    file: str,
    folders: Sequence[str],
    baselines: Sequence[str],
    candidate: str | None,
    out: str,
    output: CommandOutput,
    *,
    allow_known_bugs: bool,
) -> int:
    folder = output.claim(out, baselines or baselines_in(file))
    scope = make_scope(load_gate(file, allow_known_bugs=allow_known_bugs), folder.path, baselines=baselines)
    run = GateRun(scope, folder.path, candidate or candidate_of_pipeline())
    run.merge([Path(name) for name in folders])
    return _conclude(run, folder, output, [])


def _init(file: str, output: CommandOutput) -> int:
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


def _runner(options: GateOptions, scope: Scope) -> CellRunner:
    if options.ray is not None:
        if options.devices is not None:
            raise UsageError("Ray shares out the GPUs itself. Leave out --devices.")
        return RayRunner(options.ray, options.jobs, scope.cells)
    devices = Devices(options.devices, options.jobs or 1)
    devices.check(scope.cells)
    return LocalRunner(options.jobs or 1, devices)


def _progress(run: GateRun, cell: str, event: StepEvent) -> Text:
    record = run.records[event.step.key]
    said = verdict_counts(record.results) or ", ".join(gap.what for gap in record.gaps)
    kept = " (from the journal)" if event.record is None else ""
    count = f"[{len(run.records)}/{len(run.keys)}]"
    return Text(one_line(f"{count} {cell}: {describe_step(event.step)}: {said}{kept}"))


def _conclude(run: GateRun, folder: OutFolder, output: CommandOutput, notes: Sequence[str]) -> int:
    """The verdict stands even if it cannot be saved."""
    document = run.document(*notes)
    try:
        folder.save(document)
        run.end()
        closing_line = Text(one_line(f"Reports: {folder.path / 'report.html'}"), "dim")
    except UsageError as error:
        closing_line = Text(one_line(f"Warning: {error}"), "yellow")
    output.present(render_gate(document), document)
    output.stderr.print(closing_line)
    broken = any(gap.what == "error" for record in run.records.values() for gap in record.gaps)
    return EXIT_USAGE if broken and document.outcome is not Outcome.FAIL else EXIT_CODES[document.outcome]

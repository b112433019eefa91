"""`specparity run`, `fuzz`, `shrink` and `parsers`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from specparity.backends import UsageError
from specparity.backends.parsing.client import require_parsers
from specparity.cases.selection import Selection, select
from specparity.cli.output import EXIT_USAGE, CommandOutput
from specparity.cli.progress import TerminalProgress
from specparity.collecting import Collector
from specparity.config import RunConfig, config_from_options, make_config, most_requests, positive
from specparity.files import cache_folder
from specparity.options import CASE_OPTIONS, DEFAULT_SHRINK_BUDGET, ENGINE_OPTIONS
from specparity.runner.progress import Progress
from specparity.runner.sweep import running
from specparity.runner.task import Task
from specparity.specs import format_spec

_Values = Mapping[str, Any]


def carry_out(make_task: Callable[[_Values, Progress], Task], values: _Values, output: CommandOutput) -> int:
    folder = None if values["out"] is None else output.claim(values["out"])
    with TerminalProgress(output.stderr) as progress:
        collector = Collector(folder, progress)
        ending = collector.run(make_task(values, collector))
    if ending.report.results or not ending.error_stands:
        output.show(ending.report)
    if isinstance(ending.error, Exception):
        output.exception(ending.error)
    return EXIT_USAGE if ending.error_stands else ending.report.exit_code


def _config(values: _Values, progress: Progress) -> RunConfig:
    config = config_from_options(values)
    if config.read_as:
        progress.read(config.read_as)
    return config


def _selection(values: _Values, progress: Progress) -> Selection:
    selection = select(
        values["suite"], values["cases"], values["only"], most_requests(values.get("max_requests", "all"))
    )
    for sentence in selection.read_as:
        progress.read(sentence)
    return selection


def run_task(values: _Values, progress: Progress) -> Task:
    others = [config_from_options({**values, "model": model}) for model in values["more_models"]]
    config = replace(_config(values, progress), more_models=tuple(other.setup.model for other in others))
    return running(config, _selection(values, progress), progress)


def _set_hypothesis_folder() -> None:
    """Or it would leave a folder wherever the user stands."""
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache_folder("hypothesis")))


def parsers_task(values: _Values, progress: Progress) -> Task:
    _set_hypothesis_folder()
    from specparity.parsing.task import ParserChoice, ParsersTask

    require_parsers(values["backend"])
    config = make_config(**{key: values[key] for key in ("backend", "python", "allow_known_bugs")})
    choice = ParserChoice(
        tool_parsers=values["tool_call_parser"],
        reasoning_parsers=values["reasoning_parser"],
        examples=values["examples"],
        seed=values["seed"],
    )
    return ParsersTask(config, choice, progress)


def fuzz_task(values: _Values, progress: Progress) -> Task:
    _set_hypothesis_folder()
    from specparity.search.fuzzing import fuzzing_from_options

    selection = select(values["suite"], (), values["only"])
    return fuzzing_from_options(_config(values, progress), values, progress, None, selection)


def shrink_task(values: _Values, progress: Progress) -> Task:
    config = _config(values, progress)
    if not (values["cases"] or values["suite"] or values["only"]):
        raise UsageError("Give a finding's bundle, or the failing cases with --cases FILE or --only ID.")
    return _shrinking(config, _selection(values, progress), values, progress)


def shrink_bundle(values: _Values, output: CommandOutput) -> int:
    from specparity.bundles.loading import load_bundle
    from specparity.bundles.replaying import require_trust, staged_config
    from specparity.cli.replay_command import consents

    for option in (*ENGINE_OPTIONS, *CASE_OPTIONS):
        if values[option.name] and option.flag not in ("--python", "--only"):
            raise UsageError(
                f"The bundle has its own setup and cases. Leave out {option.flag}, or the bundle."
            )
    bundle = load_bundle(values["bundle"])
    if bundle._manifest.transcript:
        raise UsageError("A parser's bundle has no case to shrink. Use `specparity replay`.")
    require_trust(bundle, values["trust"] or consents(bundle, output))
    selection = select((), bundle.cases, values["only"])
    # The new bundle is written from the staged models.
    with staged_config(bundle, values["python"]) as staged:
        specs = {format_spec(spec): spec for spec in staged.specs.values()}
        config = replace(staged, specs=specs, strict=staged.strict or values["strict"])
        config = replace(config, allow_known_bugs=values["allow_known_bugs"])
        return carry_out(partial(_shrinking, config, selection), values, output)


def _shrinking(config: RunConfig, selection: Selection, values: _Values, progress: Progress) -> Task:
    from specparity.search.shrinking import ShrinkRun

    budget = positive("--budget", values["budget"], float) or DEFAULT_SHRINK_BUDGET
    return ShrinkRun(config, selection, budget, progress)

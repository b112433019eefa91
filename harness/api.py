"""The Python API: what the commands do, as functions."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from specparity.backends import Generation, UsageError
from specparity.cases.selection import CaseSource, Selection, select
from specparity.collecting import Collector
from specparity.config import RunConfig, make_config, most_requests, positive
from specparity.diffing.compare import diff_files, diff_outputs
from specparity.diffing.saved_output import read_saved
from specparity.options import DEFAULT_PARSER_EXAMPLES, DEFAULT_SHRINK_BUDGET
from specparity.reporting.report import Report
from specparity.runner.sweep import running
from specparity.saving import OutFolder

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from specparity.search.explorer import Strategy

_Item = TypeVar("_Item")
_Path = str | os.PathLike[str]


class _Options(TypedDict, total=False):
    """What `run`, `fuzz` and `shrink` all take, as the commands do."""

    backend: str | None
    model: _Path | None
    specs: Sequence[str | Mapping[str, Any]]
    dtype: str | None
    python: _Path | None
    engine: Mapping[str, Any] | None
    env: Mapping[str, str] | None
    timeout: float | None
    plain_url: str | None
    spec_url: str | None
    launch: _Path | None
    strict: bool
    allow_known_bugs: bool
    cache: bool


def run(
    *,
    suites: Sequence[str] = (),
    cases: Sequence[CaseSource] | None = None,
    max_tokens: int | None = None,
    max_requests: int | str | None = None,
    min_acceptance: float | None = None,
    screen: bool = False,
    drift: bool = False,
    float32: bool = True,
    out: _Path | None = None,
    **options: "Unpack[_Options]",
) -> Report:
    """Compare speculative with plain decoding, as `specparity run` does, with the same defaults.

    `cases` holds Case objects, case-file lines as dicts, and paths of case files. Reports and bundles are
    written only if `out` is given. Faults are in the report; bad input raises UsageError.
    """
    evidence = {"screen": screen, "drift": drift, "float32": float32}
    with _collecting(out) as collector:
        config = _config(options, max_tokens=max_tokens, min_acceptance=min_acceptance, **evidence)
        return collector.run(
            running(config, _selection(suites, cases, most_requests(max_requests)), collector)
        ).answer()


def fuzz(
    *,
    budget: float | None = None,
    seed: int | None = None,
    strategy: "Strategy | None" = None,
    database: _Path | None = None,
    out: _Path | None = None,
    **options: "Unpack[_Options]",
) -> Report:
    """Search for failing requests and shrink them, as `specparity fuzz` does.

    `strategy` is a Hypothesis strategy of cases, or of lists of cases that run as one scenario; or a
    function that makes one from a Ground, as those of `specparity.cases.strategies` do.
    """
    from specparity.search.fuzzing import fuzzing_from_options

    values = {"budget": budget, "seed": seed, "database": database}
    with _collecting(out) as collector:
        return collector.run(fuzzing_from_options(_config(options), values, collector, strategy)).answer()


def shrink(
    *,
    cases: Sequence[CaseSource],
    budget: float | None = None,
    max_tokens: int | None = None,
    out: _Path | None = None,
    **options: "Unpack[_Options]",
) -> Report:
    """Make failing cases small, as `specparity shrink` does. `cases` is as for `run`."""
    from specparity.search.shrinking import ShrinkRun

    with _collecting(out) as collector:
        seconds = positive("--budget", budget, float) or DEFAULT_SHRINK_BUDGET
        config = _config(options, max_tokens=max_tokens)
        return collector.run(ShrinkRun(config, _selection((), cases), seconds, collector)).answer()


def parsers(
    *,
    backend: str = "vllm",
    python: _Path | None = None,
    tool_parsers: Sequence[str] = (),
    reasoning_parsers: Sequence[str] = (),
    examples: int = DEFAULT_PARSER_EXAMPLES,
    seed: int = 0,
    allow_known_bugs: bool = False,
    out: _Path | None = None,
) -> Report:
    """Test an engine's tool and reasoning parsers, as `specparity parsers` does. With no names, all."""
    from specparity.parsing.task import ParserChoice, ParsersTask

    with _collecting(out) as collector:
        config = make_config(backend=backend, python=python, allow_known_bugs=allow_known_bugs)
        choice = ParserChoice(
            tool_parsers=_listed(tool_parsers),
            reasoning_parsers=_listed(reasoning_parsers),
            examples=positive("examples", examples, int) or DEFAULT_PARSER_EXAMPLES,
            seed=seed,
        )
        return collector.run(ParsersTask(config, choice, collector)).answer()


def diff(
    plain: str | Sequence[int] | os.PathLike[str],
    speculative: str | Sequence[int] | os.PathLike[str],
    *,
    tokenizer: str | os.PathLike[str] | None = None,
) -> Report:
    """Compare two outputs, as `specparity diff` does. A str is the text itself; a Path is a saved file."""
    name = None if tokenizer is None else os.fspath(tokenizer)
    if isinstance(plain, os.PathLike) and isinstance(speculative, os.PathLike):
        return diff_files(plain, speculative, name)
    return diff_outputs(_output(plain), _output(speculative), name)


def _config(options: _Options, **more: Any) -> RunConfig:
    if unknown := sorted(options.keys() - _Options.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    arguments: dict[str, Any] = {**options, "specs": _listed(options.get("specs", ())), **more}
    return make_config(**arguments)


def _selection(
    suites: Sequence[str], cases: Sequence[CaseSource] | None, most: int | None = None
) -> Selection:
    sources = [] if cases is None else _listed(cases)
    if cases is not None and not sources and not suites:
        raise UsageError("`cases` is empty. Give at least one, or leave it out for the default suite.")
    return select(_listed(suites), sources, (), most)


@contextmanager
def _collecting(out: _Path | None) -> Iterator[Collector]:
    if out is None:
        yield Collector(None, bundles=False)
        return
    with closing(OutFolder(out)) as folder:
        try:
            yield Collector(folder)
        except Exception as error:
            folder.save_error(str(error))
            raise


def _output(value: str | Sequence[int] | os.PathLike[str]) -> Generation:
    if isinstance(value, os.PathLike):
        first, *others = read_saved(value).outputs
        if others:
            raise UsageError(f"{value} holds several outputs. Compare it with another file, as a Path.")
        return first
    if isinstance(value, str):
        return Generation(text=value)
    try:
        return Generation(token_ids=tuple(map(int, value)))
    except (TypeError, ValueError) as error:
        raise UsageError("An output is a str, a flat list of token ids, or the Path of a file.") from error


def _listed(value: Sequence[_Item]) -> list[_Item]:
    """A lone string is a sequence too, but nobody means its letters."""
    lone: Any = value
    return [lone] if isinstance(lone, str | Mapping) or not hasattr(lone, "__iter__") else list(value)

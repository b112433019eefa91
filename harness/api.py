"""The Python API: what the commands do, as functions."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from specparity.backends import Generation, UsageError
from specparity.cases.selection import CaseSource, select_cases
from specparity.config import make_config
from specparity.diffing.compare import diff_files, diff_outputs
from specparity.diffing.saved_output import read_output
from specparity.reporting.report import Report
from specparity.running.session import Session

_Item = TypeVar("_Item")


def run(
    *,
    backend: str | None = None,
    model: str | os.PathLike[str] | None = None,
    specs: Sequence[str | Mapping[str, Any]] = (),
    suites: Sequence[str] = (),
    cases: Sequence[CaseSource] | None = None,
    dtype: str | None = None,
    python: str | os.PathLike[str] | None = None,
    engine: Mapping[str, Any] | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    plain_url: str | None = None,
    spec_url: str | None = None,
    launch: str | os.PathLike[str] | None = None,
    max_tokens: int | None = None,
    min_acceptance: float | None = None,
    strict: bool = False,
    cache: bool = True,
) -> Report:
    """Compare speculative with plain decoding, as `specparity run` does, with the same defaults.

    `cases` holds Case objects, case-file lines as dicts, and paths of case files. Faults are in the
    report; bad input raises UsageError.
    """
    config = make_config(
        backend=backend,
        model=model,
        specs=_listed(specs),
        dtype=dtype,
        python=python,
        engine=engine,
        env=env,
        timeout=timeout,
        plain_url=plain_url,
        spec_url=spec_url,
        launch=launch,
        max_tokens=max_tokens,
        min_acceptance=min_acceptance,
        strict=strict,
        cache=cache,
    )
    sources = [] if cases is None else _listed(cases)
    if cases is not None and not sources and not suites:
        raise UsageError("`cases` is empty. Give at least one, or leave it out for the default suite.")
    selected = select_cases(_listed(suites), sources)
    with Session(config) as session:
        return session.prepare(dict.fromkeys(config.specs, selected)).finish()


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


def _output(value: str | Sequence[int] | os.PathLike[str]) -> Generation:
    if isinstance(value, os.PathLike):
        return read_output(value)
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

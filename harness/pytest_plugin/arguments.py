"""The run's options under pytest: always `--specparity-NAME`, and `--NAME` where nobody else has it."""

import argparse
import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import pytest

from specparity.options import PYTEST_OPTIONS, Option
from specparity.pytest_startup import AFTER_CONFTESTS, LONG_PREFIX

# These say how to run, not what, so they do not ask for the suite by themselves.
_MODIFIERS = (
    *("timeout", "max_tokens", "min_acceptance", "seed", "database", "out"),
    *("strict", "screen", "drift", "no_float32", "no_cache"),
)


def add_options(parser: pytest.Parser, config: object) -> None:
    group = parser.getgroup("specparity", "speculative decoding parity")
    for option in PYTEST_OPTIONS:
        group.addoption(LONG_PREFIX + option.flag[2:], help=option.help, **_attributes(option))
    if isinstance(config, pytest.Config) and AFTER_CONFTESTS in config.stash:
        config.stash[AFTER_CONFTESTS].append(partial(_add_short_names, parser))
    else:
        _add_short_names(parser)


def _add_short_names(parser: pytest.Parser, args: Sequence[str] = ("--help",)) -> None:
    """Only those in use, since a conftest that is loaded later may want any of the others."""
    taken, used = _taken_names(parser), _flags_in(args)
    for option in PYTEST_OPTIONS:
        if option.flag not in taken and used & {option.flag, "--help", "-h"}:
            same_as = f"The same as {LONG_PREFIX}{option.flag[2:]}."
            with contextlib.suppress(ValueError, argparse.ArgumentError):
                parser.getgroup("specparity").addoption(option.flag, help=same_as, **_attributes(option))


def _flags_in(args: Sequence[str]) -> set[str]:
    return {str(argument).partition("=")[0] for argument in args}


def _taken_names(parser: pytest.Parser) -> set[str]:
    # pytest has no public list of them, and before version 9 it notices a clash only when it is too late.
    groups = [*parser._groups, parser._anonymous]
    return {name for group in groups for option in group.options for name in option.names()}


def _attributes(option: Option) -> dict[str, Any]:
    destination = f"specparity_{option.name}"
    if option.metavar is None:
        return {"dest": destination, "action": "store_true"}
    return {
        "dest": destination,
        "action": "append" if option.repeatable else "store",
        "metavar": option.metavar,
    }


def option_values(config: pytest.Config) -> dict[str, Any]:
    values = {option.name: config.getoption(f"specparity_{option.name}") for option in PYTEST_OPTIONS}
    # pytest-timeout and pytest own these two names. Typed, they mean us too; in settings they do not.
    typed = _flags_in(config.invocation_params.args)
    if values["timeout"] is None and "--timeout" in typed and config.pluginmanager.hasplugin("timeout"):
        values["timeout"] = config.getoption("timeout", None) or None
    values["strict"] = values["strict"] or "--strict" in typed
    return values


def suite_requested(config: pytest.Config) -> bool:
    """Whether the command line names an engine, a model, a spec, cases or a search."""
    return any(value for name, value in option_values(config).items() if name not in _MODIFIERS)

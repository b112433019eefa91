"""The run's options under pytest: always `--specparity-NAME`, and `--NAME` where nobody else has it."""

import argparse
import contextlib
import sys
from collections import defaultdict
from collections.abc import Generator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import pytest

from specparity.options import PYTEST_OPTIONS, Option, overridden, repeat_error
from specparity.pytest_startup import AFTER_CONFTESTS, LONG_PREFIX, PLUGIN

_DESTINATION = "specparity_"
_GROUP = pytest.StashKey[Any]()
# These say how to run, not what, so they do not ask for the suite by themselves.
_MODIFIERS = (
    *("timeout", "max_tokens", "min_acceptance", "seed", "database", "out"),
    *("strict", "allow_known_bugs", "screen", "drift", "no_float32", "no_cache"),
)


def add_options(parser: pytest.Parser, config: object) -> None:
    group = parser.getgroup("specparity", "speculative decoding parity")
    for option in PYTEST_OPTIONS:
        group.addoption(LONG_PREFIX + option.flag[2:], help=option.help, **_attributes(option))
    if isinstance(config, pytest.Config) and AFTER_CONFTESTS in config.stash:
        config.stash[AFTER_CONFTESTS].append(partial(_add_short_names, parser))
    elif isinstance(config, pytest.Config) and PLUGIN in config.known_args_namespace.plugins:
        config.pluginmanager.register(_AfterOtherPlugins())
    else:
        _add_short_names(parser)
    if isinstance(config, pytest.Config):
        config.stash[_GROUP] = group
        config.add_cleanup(partial(_record_rejection, config))


class _AfterOtherPlugins:
    """With -p we are loaded before the installed plugins, and pytest-timeout must get its --timeout first."""

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(
        self, parser: pytest.Parser, args: list[str]
    ) -> Generator[None, Any, None]:
        yield
        _add_short_names(parser, args)


def _record_rejection(config: pytest.Config) -> None:
    """A command line that pytest rejects must not leave an earlier pass in --out."""
    error = sys.exc_info()[1]
    for name in _typed_values(config)["out"] if isinstance(error, pytest.UsageError) else ():
        from specparity.saving import record_rejection

        record_rejection(name, str(error))


def _typed_values(config: pytest.Config) -> dict[str, list[str]]:
    """By name, the values that our options have on the command line itself, and not in settings."""
    options = config.stash[_GROUP].options
    names = {flag: option.dest.removeprefix(_DESTINATION) for option in options for flag in option.names()}
    values = defaultdict(list)
    args = [str(argument) for argument in config.invocation_params.args]
    for argument, following in zip_longest(args, args[1:]):
        flag, equals, value = argument.partition("=")
        if flag in names and (equals or following is not None):
            values[names[flag]].append(value if equals else following)
    return values


def refuse_repeats(config: pytest.Config) -> None:
    from specparity.backends import UsageError

    typed = _typed_values(config)
    for option in PYTEST_OPTIONS:
        if option.metavar and not option.repeatable and len(set(typed[option.name])) > 1:
            raise UsageError(repeat_error(option.flag))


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
    destination = _DESTINATION + option.name
    if option.metavar is None:
        return {"dest": destination, "action": "store_true"}
    return {
        "dest": destination,
        "action": "append" if option.repeatable else "store",
        "metavar": option.metavar,
    }


def option_values(config: pytest.Config) -> dict[str, Any]:
    values = {option.name: config.getoption(_DESTINATION + option.name) for option in PYTEST_OPTIONS}
    for name in ("engine", "env"):
        if settings := _typed_values(config)[name]:
            values[name] = overridden(values[name], settings)
    # pytest-timeout and pytest own these two names. Typed, they mean us too; in settings they do not.
    typed = _flags_in(config.invocation_params.args)
    if values["timeout"] is None and "--timeout" in typed and config.pluginmanager.hasplugin("timeout"):
        values["timeout"] = config.getoption("timeout", None) or None
    values["strict"] = values["strict"] or "--strict" in typed
    return values


def suite_requested(config: pytest.Config) -> bool:
    """Whether the command line names an engine, a model, a spec, cases or a search."""
    return any(value for name, value in option_values(config).items() if name not in _MODIFIERS)

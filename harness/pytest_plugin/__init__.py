"""The parity suite and the `parity` fixture. A project asks for them in its conftest.py:

pytest_plugins = ["specparity.pytest_plugin"]
"""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from specparity.pytest_plugin.arguments import add_options, suite_requested
from specparity.pytest_plugin.workers import ACCOUNT, SUITE, Controller

if TYPE_CHECKING:
    from specparity.pytest_plugin.fixture import Parity, ParserCheck
    from specparity.pytest_plugin.state import PluginState

__all__ = ["suite_requested"]

# Our hooks go by this name, since a project may have a `parity` of its own.
_SPEC_FIXTURE = "specparity_spec"
_STATE = pytest.StashKey["PluginState"]()


def _state(config: pytest.Config) -> "PluginState":
    """Made on first use, so that a run with no parity test imports nothing of the harness."""
    if _STATE not in config.stash:
        from specparity.pytest_plugin.state import PluginState

        config.stash[_STATE] = PluginState(config)
    return config.stash[_STATE]


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add_options(parser, pluginmanager.get_plugin("pytestconfig"))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "specparity: compares speculative with plain decoding on an engine")
    if suite_requested(config) or config.getoption("specparity_out") is not None:
        state = _state(config)
        if config.getoption("dist", "no") != "no" and not hasattr(config, "workerinput"):
            config.pluginmanager.register(Controller(config, state.take_account))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, Any, None]:
    # Before the other hooks, so that -k, -m, --deselect and --last-failed apply to the suite too.
    if suite_requested(config):
        from specparity.pytest_plugin.suite import ParitySuite

        suite = ParitySuite.from_parent(session, name=SUITE, nodeid=SUITE, state=_state(config))
        items += session.genitems(suite)
    for item in items:
        if {_SPEC_FIXTURE, "check_parsers"}.intersection(getattr(item, "fixturenames", ())):
            item.add_marker("specparity")
        if item.get_closest_marker("specparity") and config.pluginmanager.hasplugin("timeout"):
            # One test can hold an engine's start and a whole wave. We have time limits of our own.
            item.add_marker(pytest.mark.timeout(0))
    yield


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _SPEC_FIXTURE in metafunc.fixturenames:
        # Session scope makes pytest group the tests by spec, so that each engine starts once.
        metafunc.parametrize(_SPEC_FIXTURE, list(_state(metafunc.config).config.specs), scope="session")


@pytest.fixture
def parity(request: pytest.FixtureRequest, specparity_spec: str) -> "Parity":
    """`parity.check(*cases)` fails the test unless speculation passes on them. Runs once for each --spec."""
    from specparity.pytest_plugin.fixture import Parity

    return Parity(_state(request.config), specparity_spec)


@pytest.fixture
def check_parsers(request: pytest.FixtureRequest) -> "ParserCheck":
    """`check_parsers(tool_parsers=[...])` fails the test unless `specparity parsers` passes on them."""
    from specparity.pytest_plugin.fixture import ParserCheck

    return ParserCheck(_state(request.config))


def pytest_sessionfinish(session: pytest.Session, exitstatus: int) -> None:
    if state := session.config.stash.get(_STATE, None):
        state.finish(interrupted=exitstatus == pytest.ExitCode.INTERRUPTED)
        getattr(session.config, "workeroutput", {})[ACCOUNT] = state.account


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if (state := config.stash.get(_STATE, None)) and state.account["lines"]:
        terminalreporter.section("specparity")
        terminalreporter.write_line("\n\n".join(dict.fromkeys(state.account["lines"])))

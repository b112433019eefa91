"""Under pytest-xdist one worker runs the whole suite, so each engine starts once, for one report."""

import shutil
import tempfile
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, TypedDict

import pytest

#: Keys of what the controller and a worker send each other.
ACCOUNT, OWN_FOLDER, SHARED_FOLDER = "specparity", "specparity_folder", "specparity_shared"
SUITE = "parity"


class Account(TypedDict):
    """What a process has done."""

    #: For the terminal's summary.
    lines: list[str]
    #: The folders that it has written a report to.
    reported: list[str]


class Controller:
    def __init__(self, config: pytest.Config, on_account: Callable[[Account | None], None]) -> None:
        """`on_account` gets None for a worker that has crashed."""
        self._config, self._on_account = config, on_account
        self._shared: str | None = None

    @pytest.hookimpl(hookwrapper=True, optionalhook=True)
    def pytest_xdist_make_scheduler(self, log: Any) -> Generator[None, Any, None]:
        from xdist import scheduler as schedulers

        chosen = yield
        scheduler = chosen.get_result()
        if isinstance(scheduler, schedulers.LoadScopeScheduling):
            scope_of = scheduler._split_scope
        elif self._config.getoption("dist") in ("load", "worksteal"):
            scheduler, scope_of = schedulers.LoadScopeScheduling(self._config, log), str
        else:
            return
        scheduler._split_scope = lambda test: SUITE if test.startswith(f"{SUITE}::") else scope_of(test)
        chosen.force_result(scheduler)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._shared is None:
            self._shared = tempfile.mkdtemp(prefix="specparity-")
            self._config.add_cleanup(partial(shutil.rmtree, self._shared, ignore_errors=True))
        node.workerinput[SHARED_FOLDER] = self._shared
        # There every worker runs every test, so each has a report of its own.
        if self._config.getoption("dist") == "each":
            node.workerinput[OWN_FOLDER] = node.gateway.id

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", None)
        self._on_account(None if output is None else output.pop(ACCOUNT, Account(lines=[], reported=[])))

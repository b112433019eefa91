"""Measures each spec's acceptance and speed."""

from collections.abc import Sequence

from specparity.backends import Spec
from specparity.config import RunConfig
from specparity.reporting.checks import Check
from specparity.running.engines import Engines
from specparity.running.scenario import Job
from specparity.running.waves import Played


class Meter:
    def __init__(self, config: RunConfig, engines: Engines) -> None:
        self._config = config
        self._engines = engines

    def record(self, label: str | None, wave: Sequence[Job], played: Played) -> None:
        """`label` is None for the plain side, which is not recorded when it comes from the cache."""

    def checks(self, label: str, spec: Spec) -> list[Check]:
        return []

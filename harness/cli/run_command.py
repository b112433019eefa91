"""`specparity run`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from specparity.cases.selection import select
from specparity.cli.output import Output
from specparity.cli.tasks import carry_out
from specparity.config import config_from_options
from specparity.runner.sweep import running


def run_command(values: Mapping[str, Any], out: str | None, output: Output) -> int:
    config = config_from_options(values)
    selection = select(values["suite"], values["cases"], values["only"])
    return carry_out(partial(running, config, selection), out, output)

"""`specparity fuzz` and `specparity shrink`."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from specparity.backends import UsageError
from specparity.cases.selection import select
from specparity.cli.output import Output
from specparity.cli.tasks import carry_out
from specparity.config import config_from_options, positive
from specparity.files import cache_folder
from specparity.options import DEFAULT_SHRINK_BUDGET
from specparity.search.fuzzing import fuzzing_from_options
from specparity.search.shrinking import Shrinking


def fuzz_command(values: Mapping[str, Any], out: str | None, output: Output) -> int:
    # Or Hypothesis would leave a folder wherever the user stands.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache_folder("hypothesis")))
    return carry_out(partial(fuzzing_from_options, config_from_options(values), values), out, output)


def shrink_command(values: Mapping[str, Any], out: str | None, output: Output) -> int:
    config = config_from_options(values)
    if not (values["cases"] or values["suite"]):
        raise UsageError("Give the failing cases with --cases FILE, or with --suite NAME --only ID.")
    selection = select(values["suite"], values["cases"], values["only"])
    budget = positive("--budget", values["budget"], float) or DEFAULT_SHRINK_BUDGET
    return carry_out(partial(Shrinking, config, selection, budget), out, output)

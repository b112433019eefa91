"""The exllama backend: ExLlamaV2 in process, or ExLlamaV3 through TabbyAPI when there is a URL."""

from typing import Any

from ..values import Setup
from . import repro
from .search import SEARCH
from .v2 import ExLlamaV2Backend


class ExLlamaBackend(ExLlamaV2Backend):
    variable_prefixes = ("EXLLAMA_",)
    search = SEARCH
    reproducer = staticmethod(repro.reproducer)

    def __new__(cls, setup: Setup) -> Any:
        if setup.spec_url is None:
            return super().__new__(cls)
        # It imports httpx, which the engine's own environment may lack.
        from .tabby import TabbyBackend

        return TabbyBackend(setup)

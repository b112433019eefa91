"""Imports that every worker of an engine needs, made once in the process that they are forked from."""

import gc
import importlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TRANSFORMERS = f"{__name__}:transformers"
VLLM = f"{__name__}:vllm"
SGLANG = f"{__name__}:sglang"


@contextmanager
def importing() -> Iterator[None]:
    """An engine's import makes a million objects that stay. Searching them for garbage is a quarter of it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # A forked worker would also copy every page that the collector visits.
        gc.freeze()
        if was_enabled:
            gc.enable()


@importing()
def transformers() -> None:
    import transformers

    # Its modules load on first use.
    for name in ("AutoModelForCausalLM", "AutoTokenizer", "GenerationMixin", "PreTrainedModel"):
        getattr(transformers, name)


@importing()
def vllm() -> None:
    from .vllm import cpu

    module = importlib.util.find_spec("vllm")
    os.environ.update(cpu.default_variables(Path(module.origin or "" if module else "").parent, os.environ))
    importlib.import_module("vllm.entrypoints.llm")


@importing()
def sglang() -> None:
    importlib.import_module("sglang.srt.entrypoints.engine")

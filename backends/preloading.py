"""Imports that every worker of an engine needs, made once in the process that they are forked from."""

import importlib
import importlib.util
import os
from pathlib import Path

TRANSFORMERS = f"{__name__}:transformers"
VLLM = f"{__name__}:vllm"


def transformers() -> None:
    import transformers

    # Its modules load on first use.
    for name in ("AutoModelForCausalLM", "AutoTokenizer", "GenerationMixin", "PreTrainedModel"):
        getattr(transformers, name)


def vllm() -> None:
    from .vllm import cpu

    module = importlib.util.find_spec("vllm")
    os.environ.update(cpu.default_variables(Path(module.origin or "" if module else "").parent, os.environ))
    importlib.import_module("vllm.entrypoints.llm")

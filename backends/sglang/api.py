"""The releases that the adapter was checked against, and how it tells another one."""

import importlib
from collections.abc import Mapping
from typing import Any

from ..surface import Surface, argument_names

SURFACE = Surface("SGLang", "sglang", checked="0.5.9 and 1.0.1")
SERVER_ARGS = "sglang.srt.server_args:ServerArgs"
SAMPLING_PARAMS = "sglang.srt.sampling.sampling_params:SamplingParams"
_ENGINE = "sglang.srt.entrypoints.engine:Engine"
NEEDED = (
    "sglang:Engine",
    f"{_ENGINE}.async_generate"
    "(input_ids, sampling_params, stream, return_logprob, logprob_start_len, top_logprobs_num)",
    f"{_ENGINE}.get_server_info",
    f"{_ENGINE}.shutdown",
    SERVER_ARGS,
    SAMPLING_PARAMS,
)


def fields_of(name: str) -> set[str]:
    """Of `module:Class`. From 1.0 these are msgspec structs."""
    module, _, attribute = name.partition(":")
    kind = getattr(importlib.import_module(module), attribute)
    return set(getattr(kind, "__struct_fields__", None) or argument_names(kind))


def field(record: Mapping[str, Any], *names: str) -> Any:
    """A field of one of SGLang's answers, under any of the names that it has had."""
    for name in names:
        if name in record:
            return record[name]
    raise SURFACE.moved(f"its answer has no field {' or '.join(map(repr, names))}")

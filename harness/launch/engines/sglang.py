"""SGLang's command line, as the options of the sglang backend."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from specparity.launch import environment
from specparity.launch.config_file import inline_config
from specparity.launch.engines.flags import (
    OURS,
    as_number,
    as_setting,
    from_here,
    left_out,
    multi_node_error,
    options_of,
)
from specparity.launch.options import ServeOption
from specparity.launch.script import LaunchScript
from specparity.launch.shell import Launch
from specparity.launch.unknowns import known

_ALIASES = {
    "--tensor-parallel-size": "--tp-size",
    "--data-parallel-size": "--dp-size",
    "--pipeline-parallel-size": "--pp-size",
    "--expert-parallel-size": "--ep-size",
    "--attention-context-parallel-size": "--attn-cp-size",
    "--moe-data-parallel-size": "--moe-dp-size",
}
# argparse takes any unambiguous prefix. These are the flags that people shorten, and how far.
_SHORTEST_PREFIXES = {
    **{f"--{kind}-size": f"--{kind}" for kind in ("tp", "dp", "pp", "ep")},
    "--tensor-parallel-size": "--tensor-p",
    "--data-parallel-size": "--data-p",
    "--model-path": "--model",
    "--context-length": "--context",
    "--mem-fraction-static": "--mem",
    "--chunked-prefill-size": "--chunked",
    "--max-running-requests": "--max-run",
    "--quantization": "--quant",
    "--trust-remote-code": "--trust",
    "--attention-backend": "--attention-b",
    "--disable-radix-cache": "--disable-radix",
    "--disable-overlap-schedule": "--disable-overlap",
    "--speculative-algorithm": "--speculative-al",
    "--speculative-draft-model-path": "--speculative-draft",
}
_SERVING = re.compile(
    r"--(host|port|(admin-)?api-key|ssl-\S+|served-model-name|model-type|enable-(metrics|cache-report)\S*"
    r"|log-\S+|skip-server-warmup|grpc-port|tokenizer-worker-num)"
)
_PARSERS = ("--reasoning-parser", "--tool-call-parser")
_LISTS = re.compile(r"\w*cuda_graph_(bs|tokens)\w*|lora_(paths|target_modules)|numa_node")
_NAMES = re.compile(r"\w*(path|revision|version)")
# Other JSON stays text, which SGLang parses later.
_OBJECTS = ("preferred_sampling_params", "mm_process_config", "limit_mm_data_per_request")


def describe(launch: Launch, environ: Mapping[str, str], notes: list[str]) -> LaunchScript:
    # The notes of a config file are on vLLM's reading of it.
    options = inline_config(options_of(launch, notes), launch.state, launch.on_host, [])
    flags = [_full_name(option.flag) for option in options]
    settings: dict[str, Any] = {}
    # The backend writes no flag for an option that is false, so these go as they are.
    negations = tuple(flag for flag in flags if flag.startswith("--no-"))
    for flag, option in zip(flags, options, strict=True):
        if not _SERVING.fullmatch(flag) and flag not in (*_PARSERS, *negations):
            key, value = as_setting(flag, True)
            settings[key] = _value(key, option, launch) if option.values else value
    notes += left_out(filter(_SERVING.fullmatch, flags), OURS)
    notes += left_out(
        (flag for flag in flags if flag in _PARSERS),
        "the sglang backend compares tokens, and runs no parser. To test parsers, start both servers "
        "yourself, and give --plain-url and --spec-url",
    )
    if settings.get("nnodes", 1) != 1:
        raise multi_node_error(launch.place)
    if not isinstance(model := settings.pop("model_path", None), str):
        raise launch.place.error("The command names no model. Give it one with --model-path.")
    dtype = settings.pop("dtype", None)
    spec = {key: settings.pop(key) for key in list(settings) if re.search("^speculative_|_eagle", key)}
    if drafter := spec.pop("speculative_draft_model_path", None):
        spec["model"] = drafter
    keys = [value for option in options if option.flag.endswith("api-key") for value in option.values]
    return LaunchScript(
        backend="sglang",
        model=model,
        dtype=dtype and str(dtype),
        arguments=negations,
        options=settings,
        speculative_config=spec if spec.get("speculative_algorithm") else None,
        env=environment.exported_variables(launch, environ, keys, notes),
        python=environment.interpreter(launch, notes),
    )


def _full_name(flag: str) -> str:
    """`sglang serve MODEL` has no flag before its model."""
    prefixes = _SHORTEST_PREFIXES.items()
    flag = next((full for full, least in prefixes if full.startswith(flag) and flag.startswith(least)), flag)
    return _ALIASES.get(flag, flag) or "--model-path"


def _value(key: str, option: ServeOption, launch: Launch) -> Any:
    if _LISTS.fullmatch(key) or (len(option.values) > 1 and not _NAMES.fullmatch(key)):
        return [as_number(known(value)) for value in option.values]
    text = option.value()
    if key in _OBJECTS or text in ("true", "false"):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    if key.endswith(("_path", "_template", "_map")):
        return from_here(text, launch)
    return text if _NAMES.fullmatch(key) else as_number(text)

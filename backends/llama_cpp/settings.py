"""Turns a setup into llama-server's flags. An option is a flag's long name, with _ or -."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, did_you_mean
from ..http.flags import flag_name
from ..values import Setup
from .model_file import QUANTISED, ModelFile
from .program import NAME, PATH_OPTION, Program

Options = Mapping[str, Any]

#: llama-server's own choice, which it would tie to a cache that the slots share.
DEFAULT_SLOTS = 4
# For each slot. It is the least that llama.cpp's own fitting goes down to.
DEFAULT_CONTEXT = 4096
# Below this, threads spend longer waiting for one another than they save.
_ONE_THREAD_BYTES = 10_000_000
_DEFAULTS = {
    "parallel": DEFAULT_SLOTS,
    # Fitting sizes the context and the offload to the free memory, of which a drafter takes some.
    "fit": "off",
    # A reused prompt was computed in another batch, so an output would depend on the earlier requests.
    "cache_prompt": False,
    "cache_ram": 0,
}
_CACHE_TYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "auto": "f16"}
_CACHE_DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_CACHE_OPTIONS = ("cache_type_k", "cache_type_v")
_COARSEST_FIRST = (QUANTISED, "bfloat16", "float16", "float32")
_OURS = ("--host", "--port", "--api-key", "--api-key-file", "--api-prefix", "--model", "--no-slots")


def model_defaults(setup: Setup, model: ModelFile) -> Options:
    """The options that depend on the model or the machine, less those that the user has given."""
    slots = setup.options.get("parallel", DEFAULT_SLOTS)
    if type(slots) is not int or slots < 1:
        raise UsageError(f"--engine parallel takes a whole number from 1, not {slots!r}.")
    context = min(model.boundaries.get("trained length", DEFAULT_CONTEXT), DEFAULT_CONTEXT)
    dtype = setup.dtype or ("float32" if model.dtypes == {"float32"} else "auto")
    if dtype not in _CACHE_TYPES:
        raise UsageError(f"llama.cpp has no {dtype}. Use one of {', '.join(_CACHE_TYPES)}.")
    caches = dict.fromkeys(_CACHE_OPTIONS, _CACHE_TYPES[dtype])
    # Flash attention rounds keys and values to float16, whatever the cache holds.
    exact = all(setup.options.get(key, kind) == "f32" for key, kind in caches.items())
    defaults: dict[str, Any] = {
        "ctx_size": slots * context,
        **caches,
        "flash_attn": "off" if exact else "auto",
    }
    threads = (
        "1" if model.bytes < _ONE_THREAD_BYTES else setup.environment(os.environ).get("OMP_NUM_THREADS", "")
    )
    if threads.isdecimal():
        defaults["threads"] = int(threads)
    return {key: value for key, value in defaults.items() if key not in setup.options}


def engine_options(setup: Setup) -> dict[str, Any]:
    """`setup` has its `model_defaults` already."""
    return {key: value for key, value in {**_DEFAULTS, **setup.options}.items() if key != PATH_OPTION}


def changed_defaults(setup: Setup) -> Options:
    return {key: value for key, value in _DEFAULTS.items() if key not in (*setup.options, "parallel")}


def check_engine_options(setup: Setup, program: Program) -> None:
    for key, value in engine_options(setup).items():
        if key in (*_DEFAULTS, *_CACHE_OPTIONS, "flash_attn"):
            require(key, value, program)
        try:
            name = check_option(key, value, program)
            if name in _OURS:
                raise UsageError("specparity sets that itself.")
            if program.flags[name].section == "sampling" and name != "--backend-sampling":
                raise UsageError("each request sets its own sampling. Give it in a case's `options`.")
        except UsageError as error:
            raise UsageError(f"--engine {key}: {error}") from None


def require(key: str, value: Any, program: Program) -> None:
    """For a flag of our own, whose absence is no mistake of the user's."""
    if flag_name(key, value) not in program.flags and flag_name(key, True) not in program.flags:
        raise program.lacks(f"flag {flag_name(key, value)}")


def check_option(key: str, value: Any, program: Program) -> str:
    """Returns its flag."""
    name, positive = flag_name(key, value), flag_name(key, True)
    flag = program.flags.get(name) or program.flags.get(positive)
    if flag is None:
        short = program.flags.get(positive[1:])
        keys = [n[2:].replace("-", "_") for n in (short.names if short else program.flags) if n[:2] == "--"]
        hint = f" Use the long name, {keys[0]}." if short and keys else did_you_mean(key, keys)
        raise UsageError(f"{NAME} {program.version} has no flag {positive}.{hint}")
    if isinstance(value, bool) != (flag.value is None):
        raise UsageError(f"{positive} takes {flag.value or 'true or false'}, not {json.dumps(value)}.")
    if name not in program.flags:
        raise UsageError(f"{positive} has no opposite. Leave it out.")
    return name


def dtype_in_use(options: Options, model: ModelFile, *, accelerated: bool) -> str:
    """The coarsest rounding between the weights and the logits, which is what sets the noise."""
    dtypes = model.dtypes | {_CACHE_DTYPES.get(options[key], QUANTISED) for key in _CACHE_OPTIONS}
    # GPU kernels multiply batches in half precision or TF32, and single tokens in float32.
    if accelerated or options["flash_attn"] != "off":
        dtypes.add("float16")
    return next(dtype for dtype in _COARSEST_FIRST if dtype in dtypes)

"""Recipes for DGX Spark, of spark-vllm-docker and sparkrun: a command with {placeholders}, and defaults."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

import msgspec

from specparity.backends.http.flags import as_flags
from specparity.launch.formats.service import LaunchFile, Service, typed
from specparity.launch.unknowns import Place, unknown

# For a recipe without a command: how each runtime starts, and its own names for the defaults.
_RUNTIMES = {
    "vllm": (
        "vllm serve",
        {f"{kind}_parallel": f"{kind}_parallel_size" for kind in ("tensor", "pipeline", "data")},
    ),
    "sglang": (
        "sglang serve",
        {
            "tensor_parallel": "tp_size",
            "pipeline_parallel": "pp_size",
            "gpu_memory_utilization": "mem_fraction_static",
            "max_model_len": "context_length",
            "max_num_seqs": "max_running_requests",
            "chunked_prefill": "chunked_prefill_size",
        },
    ),
    "llama": ("llama-server -hf", {"max_model_len": "ctx_size", "served_model_name": "alias"}),
}


class _Recipe(msgspec.Struct):
    command: str | None = None
    model: str = ""
    runtime: str = "vllm"
    container: str = ""
    defaults: dict[str, Any] | None = None
    env: dict[str, str] | None = None
    mods: list[Any] | None = None
    pre_exec: Any = None


def matches(file: LaunchFile) -> bool:
    keys = file.mapping
    return isinstance(keys.get("command"), str) or bool(keys.keys() & {"recipe_version", "defaults"})


def read(file: LaunchFile) -> list[Service]:
    place = file.place("^command:")
    recipe = typed(file.mapping, _Recipe, place, "The recipe")
    values = {"model": recipe.model, **(recipe.defaults or {})}
    command = _filled(recipe.command, values, place) if recipe.command else _generated(recipe, place)
    # The shell expands their values, as it does in the script that is made of a recipe.
    variables = {name: re.sub(r'(["\\])', r"\\\1", value) for name, value in (recipe.env or {}).items()}
    exports = "".join(f'export {name}="{value}"; ' for name, value in variables.items())
    notes = []
    if recipe.container:
        notes.append(f"The container {recipe.container} is not started: the engine on this machine is used.")
    if recipe.mods or recipe.pre_exec:
        notes.append("The recipe's `mods` and `pre_exec` are not applied. Patch the engine here yourself.")
    return [Service("", place, file.state, f"{exports}\n{command}", notes)]


def _filled(template: str, values: Mapping[str, Any], place: Place) -> str:
    """Recipes of version 1 double their literal braces, as Python's `format` needs. Later ones do not."""

    def value(found: re.Match[str]) -> str:
        name = found["name"]
        if not name:
            return found[0][0]
        if name not in values:
            missing = unknown(place, f"The recipe has no value for {{{name}}}.", "Add it under `defaults`.")
            return found[0] if template[: found.start()].endswith("$") else missing
        others = {key: value for key, value in values.items() if key != name}
        return _filled(values[name], others, place) if isinstance(values[name], str) else _json(values[name])

    return re.sub(r"\{(?P<name>\w+)\}" + (r"|\{\{|\}\}" if "{{" in template else ""), value, template)


def _json(value: object) -> str:
    """YAML's numbers and booleans were kept as text."""
    return re.sub(r'"(-?(?:0|[1-9]\d*)(?:\.\d+)?|true|false)"(?!:)', r"\1", json.dumps(value))


def _generated(recipe: _Recipe, place: Place) -> str:
    runtime = next((name for name in _RUNTIMES if name in recipe.runtime), None)
    if runtime is None or not recipe.model:
        raise place.error(
            "The recipe has no `command`, nor a `model` for vllm, sglang or llama-cpp. Add one."
        )
    program, names = _RUNTIMES[runtime]
    options = {
        names.get(key, key): True if value == "true" else value if isinstance(value, str) else _json(value)
        for key, value in (recipe.defaults or {}).items()
        if value not in (None, "false")
    }
    return f"{program} {shlex.join([recipe.model, *as_flags(options)])}"

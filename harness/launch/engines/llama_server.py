"""llama-server's command line and LLAMA_ARG_ variables, as options of the llama-cpp backend."""

import contextlib
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from specparity.backends.llama_cpp.program import PATH_OPTION
from specparity.backends.llama_cpp.speculation import length_option
from specparity.launch import environment
from specparity.launch.engines.flags import OURS, as_number, as_setting, from_here, left_out, options_of
from specparity.launch.engines.llama_flags import (
    LONG_NAMES,
    REPEATABLE,
    SAMPLING,
    SERVING,
    SWITCH_VARIABLES,
    VARIABLE_FLAGS,
)
from specparity.launch.options import ServeOption
from specparity.launch.script import LaunchScript
from specparity.launch.shell import Launch
from specparity.launch.unknowns import is_only_unset, known

_VARIABLE = "LLAMA_ARG_"
_FILE_OPTION = re.compile(r"model|spec_draft_model|mmproj|lora|control_vector|lookup_cache_\w+|\w+_file")
# Older builds had one flag of each kind for all methods.
_OLD_FLAGS = ("draft_max", "draft_min", "spec_ngram_size_n", "spec_ngram_size_m", "spec_ngram_min_hits")


def describe(launch: Launch, environ: Mapping[str, str], notes: list[str]) -> LaunchScript:
    given = options_of(launch, notes)
    settings = _settings([*_from_variables(launch)], launch, notes) | _settings(given, launch, notes)
    model = settings.pop("model", None)
    repository, file = settings.pop("hf_repo", None), settings.pop("hf_file", None)
    model = _downloaded(repository, file, launch, notes) if repository else model
    if not model:
        raise launch.place.error("The command names no model. Give it one with -m FILE.gguf.")
    speculation = {key: settings.pop(key) for key in list(settings) if re.search("spec_|draft|lookup_", key)}
    if settings.get("parallel", -1) == -1:
        # Left to choose its slots, llama-server lets them share the context. The backend names their number.
        settings.pop("parallel", None)
        if "ctx_size" in settings:
            settings.setdefault("kv_unified", True)
    if settings.get("flash_attn") is True:
        settings["flash_attn"] = "on"
    keys = [value for option in given if option.flag == "--api-key" for value in option.values]
    variables = environment.exported_variables(launch, environ, keys, notes)
    return LaunchScript(
        backend="llama-cpp",
        model=str(model),
        options=settings | _program(launch, notes),
        speculative_config=_spec(speculation, launch, notes),
        env={name: value for name, value in variables.items() if not name.startswith(_VARIABLE)},
    )


def _from_variables(launch: Launch) -> Iterator[ServeOption]:
    for variable, value in launch.state.environment().items():
        name = variable.removeprefix(_VARIABLE)
        if name == variable or not value or is_only_unset(value):
            continue
        flag = VARIABLE_FLAGS.get(name, name.lower().replace("_", "-"))
        is_on = value.lower() in ("1", "on", "true", "enabled")
        if name.startswith("NO_"):
            yield ServeOption((f"--{flag}",), launch.place)
        elif flag not in SWITCH_VARIABLES:
            yield ServeOption((f"--{flag}", launch.on_host(value)), launch.place)
        elif is_on or SWITCH_VARIABLES[flag]:
            yield ServeOption((f"--{flag}" if is_on else f"--no-{flag}",), launch.place)


def _settings(options: list[ServeOption], launch: Launch, notes: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    flags = [LONG_NAMES.get(option.flag, option.flag) for option in options]
    for flag, option in zip(flags, options, strict=True):
        if not flag:
            known(option.words[0])
            raise option.place.error("llama-server takes its model after -m, and no word before its flags.")
        if SERVING.fullmatch(flag) or SAMPLING.fullmatch(flag):
            continue
        key, value = as_setting(flag, option.value() if option.values else True)
        if isinstance(value, str):
            value = from_here(value, launch) if _FILE_OPTION.fullmatch(key) else as_number(value)
        settings[key] = f"{settings[key]},{value}" if key in REPEATABLE and key in settings else value
    notes += left_out(filter(SERVING.fullmatch, flags), OURS)
    notes += left_out(filter(SAMPLING.fullmatch, flags), "each case sets its own sampling and length")
    return settings


def _spec(settings: dict[str, Any], launch: Launch, notes: list[str]) -> dict[str, Any] | None:
    drafter = settings.pop("spec_draft_model", None)
    if repository := settings.pop("spec_draft_hf", None):
        drafter = _downloaded(repository, None, launch, notes)
    if settings.get("spec_type") == "none":
        del settings["spec_type"]
    if not (drafter or settings.keys() & {"spec_type", "spec_default"}):
        return None
    if settings.pop("ctx_size_draft", None) is not None:
        notes += left_out(["--ctx-size-draft"], "llama-server now gives the drafter the target's context")
    for old in [key for key in settings if key in _OLD_FLAGS]:
        # Such a build needed no --spec-type for a draft model.
        new = _new_name(old, settings.setdefault("spec_type", "draft-simple"))
        settings[new] = settings.pop(old)
        notes.append(f"--{old} is now --{new} in llama-server, and was rewritten.".replace("_", "-"))
    kind = str(settings.get("spec_type", ""))
    named = {"method": settings.pop("spec_type")} if re.fullmatch(r"(draft|ngram)-[\w-]+", kind) else {}
    k = settings.get(length := length_option(kind if named else ""))
    if type(k) is int and k > 0:
        named["k"] = settings.pop(length)
    return named | ({"model": str(drafter)} if drafter else {}) | settings


def _new_name(old: str, kind: object) -> str:
    if old.startswith("draft"):
        return f"spec_{'ngram_mod' if kind == 'ngram-mod' else 'draft'}_n_{old.removeprefix('draft_')}"
    if (old, kind) == ("spec_ngram_size_n", "ngram-mod"):
        return "spec_ngram_mod_n_match"
    method = kind if kind in ("ngram-map-k", "ngram-map-k4v") else "ngram-simple"
    return old.replace("ngram", str(method).replace("-", "_"))


def _downloaded(name: object, file: object, launch: Launch, notes: list[str]) -> str:
    """The file that `-hf REPOSITORY:QUANT` has left in the hub's cache or in llama.cpp's own."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository, _, quant = str(name).partition(":")
    variables = {key: launch.on_host(launch.state.text(key)) for key in ("LLAMA_CACHE", "HF_HOME")}
    hub = Path(variables["HF_HOME"], "hub") if variables["HF_HOME"] else Path(HF_HUB_CACHE)
    own = Path(variables["LLAMA_CACHE"] or Path.home() / ".cache" / "llama.cpp")
    found: list[Path] = []
    with contextlib.suppress(OSError, ValueError):
        found += own.glob(f"{repository.replace('/', '_')}_*.gguf")
        for cache in (own, hub):
            found += cache.glob(f"models--{repository.replace('/', '--')}/snapshots/**/*.gguf")
    ending = re.escape(str(file)) + "$" if file else rf"[-._]{re.escape(quant or 'Q4_K_M')}[-.]"
    for path in sorted(found):
        if "mmproj" not in path.name and re.search(ending, str(path) if file else path.name, re.IGNORECASE):
            return str(path)
    notes.append(f"{name} is not downloaded. Start your server once, so that llama-server fetches it.")
    return str(name)


def _program(launch: Launch, notes: list[str]) -> dict[str, str]:
    program = known(launch.server.program)
    if launch.container:
        return {}
    if "/" not in program:
        folder = environment.added_folder(launch, program)
        return {PATH_OPTION: str(folder / program)} if folder else {}
    if found := shutil.which(launch.state.path(program)):
        return {PATH_OPTION: found}
    notes.append(
        f"{program} is not here, so the llama-server on PATH is used. Name another with "
        f"--engine {PATH_OPTION}=PATH."
    )
    return {}

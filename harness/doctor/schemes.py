"""Which modules a checkpoint's quantisation config claims, in each tool's own dialect."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import regex

from specparity.doctor.files import DamagedError
from specparity.doctor.model import ModelFiles, items, section

MODELSLIM_FILE = "quant_model_description.json"
# A module's name is short, so only a runaway pattern comes near this.
_REGEX_SECONDS = 1.0
_LISTS = {
    "awq": ("modules_to_not_convert",),
    "fp8": ("modules_to_not_convert", "ignored_layers"),
    "quark": ("exclude",),
    "modelopt": ("ignore", "exclude_modules"),
}

#: Whether an engine will expect a module to be quantised. None where engines differ.
Claims = Callable[[str], bool | None]


@dataclass(frozen=True)
class Scheme:
    name: str
    #: Where a module is exempted, and how.
    exemptions: str
    #: None for a dialect that we do not know.
    claims: Claims | None


def read_scheme(model: ModelFiles) -> Scheme | None:
    if description := model.files.read_json(MODELSLIM_FILE):
        where = f"{MODELSLIM_FILE}, as FLOAT"
        return Scheme("ModelSlim", where, lambda module: description.get(f"{module}.weight") != "FLOAT")
    config, place = _find_config(model)
    if not config:
        return None
    method = str(config.get("quant_method") or "unnamed").lower()
    if method.startswith("modelopt") or "quant_algo" in config:
        if (
            not config.get("quant_algo")
            and not config.get("config_groups")
            and "kv_cache_quant_algo" in config
        ):
            return None
        method, name = "modelopt", f"ModelOpt {config.get('quant_algo') or ''}".strip()
    else:
        name = method

    def matches(pattern: str, module: str) -> bool:
        try:
            return bool(regex.match(pattern, module, timeout=_REGEX_SECONDS))
        except (regex.error, RecursionError, TimeoutError) as error:
            raise DamagedError(model.files, place, f"has an unusable pattern, {pattern} ({error})") from None

    if dialect := _DIALECTS.get(method):
        exemptions, read_claims = dialect
        return Scheme(name, exemptions.replace("FILE", place), read_claims(config, matches))
    if method not in _LISTS:
        return Scheme(name, place, None)
    key = next((key for key in reversed(_LISTS[method]) if config.get(key)), _LISTS[method][0])
    return Scheme(
        name, f"`{key}` in {place}", _listed(items(config, key), section(config, "quantized_layers"))
    )


def _find_config(model: ModelFiles) -> tuple[dict[str, Any], str]:
    for key in ("quantization_config", "compression_config"):
        if config := section(model.settings, key):
            return config | section(config, "quantization"), "config.json"
    for file, method in (
        ("hf_quant_config", "modelopt"),
        ("quantize_config", "gptq"),
        ("quant_config", "awq"),
    ):
        if config := model.files.read_json(f"{file}.json"):
            return {"quant_method": method} | config | section(config, "quantization"), f"{file}.json"
    return {}, ""


def _compressed(config: dict[str, Any], matches: Callable[[str, str], bool]) -> Claims:
    def lister(entries: Iterable[Any]) -> Callable[[str], bool]:
        names = set(map(str, entries))
        patterns = [name.removeprefix("re:") for name in names if name.startswith("re:")]
        return lambda module: module in names or any(matches(pattern, module) for pattern in patterns)

    groups = [section(config, "config_groups", name) for name in section(config, "config_groups")]
    targets = [target for group in groups if group.get("weights", True) for target in items(group, "targets")]
    weightless = groups or any(map(config.get, ("kv_cache_scheme", "sparsity_config", "transform_config")))
    everything = "Linear" in targets or not weightless
    targeted, ignored = lister(targets), lister(items(config, "ignore"))
    return lambda module: (everything or targeted(module)) and not ignored(module)


def _gptq(config: dict[str, Any], matches: Callable[[str, str], bool]) -> Claims:
    groups = items(config, "modules_in_block_to_quantize")
    only = [str(name) for group in groups for name in (group if isinstance(group, list) else [group])]
    rules = list(section(config, "dynamic"))

    def claims(module: str) -> bool | None:
        rule = next((r for r in rules if matches(r.removeprefix("-:").removeprefix("+:"), module)), "")
        if rule.startswith("-:") or (only and not any(name in module for name in only)):
            return False
        # vLLM takes any such rule to exempt the whole of Qwen's MTP layer.
        loosely = module.startswith("mtp.layers.") and any(r.startswith("-:") and "mtp" in r for r in rules)
        return None if loosely else True

    return claims


def _auto_round(config: dict[str, Any], matches: Callable[[str, str], bool]) -> Claims:
    blocks = config.get("block_name_to_quantize") or config.get("to_quant_block_names")
    groups = blocks if isinstance(blocks, list) else str(blocks or "").split(",")
    prefixes = tuple(
        str(name) for group in groups for name in (group if isinstance(group, list) else [group])
    )
    extra = section(config, "extra_config")
    patterns = [key for key in extra if not set(key).isdisjoint("*+?^$()[]{}|\\")]

    def found_in(pattern: str, module: str) -> bool:
        try:
            return matches(f".*?(?:{pattern})", module)
        except DamagedError:
            # vLLM passes over a key that is no regular expression.
            return False

    def claims(module: str) -> bool:
        words = module.split(".")
        names = [module, f"model.{module}", *(".".join(words[start:]) for start in range(1, len(words)))]
        named = next((name for name in names if name in extra), None)
        key = named or next((pattern for pattern in patterns if found_in(pattern, module)), "")
        bits = section(extra, key).get("bits")
        return bits < 16 if isinstance(bits, int) else bool(named) or module.startswith(prefixes)

    return claims


def _listed(entries: list[Any], only: dict[str, Any]) -> Claims:
    names = {str(entry).strip(".") for entry in entries}
    globs = [name for name in names if "*" in name]

    def claims(module: str) -> bool | None:
        words = module.split(".")
        spans = {".".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}
        if not names.isdisjoint(spans) or any(fnmatchcase(module, glob) for glob in globs):
            return False
        if only and only.keys().isdisjoint(spans):
            return False
        # Some loaders match parts of words, so that `mlp.gate` takes in `mlp.gate_proj`.
        return None if any(name in module for name in names if not name[-1:].isdigit()) else True

    return claims


#: For each quant_method with more to it than a list: where a module is exempted, and what the config claims.
_DIALECTS = {
    "compressed-tensors": ("`ignore` in FILE, by full name or as re:PATTERN", _compressed),
    "gptq": ("`dynamic` in FILE, as -:PATTERN", _gptq),
    **dict.fromkeys(
        ("auto-round", "auto_round", "inc"), ('`extra_config` in FILE, as "NAME": {"bits": 16}', _auto_round)
    ),
}

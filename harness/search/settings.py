"""Simpler variants of a failing one: a smaller k, and one setting fewer."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from specparity.backends.redaction import is_secret, shown_variables
from specparity.search.traits import spec_settings
from specparity.search.variant_runner import Variant
from specparity.specs import NATIVE_K, draft_length, format_spec, parse_spec

_Value = TypeVar("_Value")
# These say what the engine may use, and where. Without them it would take what it was not given.
_LIMITS = re.compile(r"device|visible|mem|parallel|thread|offline|revision|remote|dir|home|path|^tp", re.I)


def smaller_ks(variant: Variant) -> list[Variant]:
    spec = parse_spec(variant.label)
    k, native = draft_length(spec), [key for key in NATIVE_K if key in spec.options]
    specs = [
        replace(spec, options={**spec.options, native[0]: n}) if native and not spec.k else replace(spec, k=n)
        for n in sorted({1, 2, k // 2})
        if 0 < n < k
    ]
    return [replace(variant, label=format_spec(smaller)) for smaller in specs]


def removals(variant: Variant, kept: Variant) -> dict[str, tuple[Variant, str]]:
    """By trait: the variant without one setting, and that setting in words."""
    spec, found = parse_spec(variant.label), {}
    for key in spec_settings(variant.label):
        label = format_spec(replace(spec, options=_without(spec.options, key)))
        found[f"spec.{key}"] = replace(variant, label=label), f"{key}={spec.options[key]} in the spec"
    for key, value in _removable(variant.options, kept.options).items():
        simpler = replace(variant, options=_without(variant.options, key))
        found[f"--engine {key}"] = simpler, f"--engine {key}={value}"
    for key, value in shown_variables(_removable(variant.env, kept.env)).items():
        found[f"--env {key}"] = replace(variant, env=_without(variant.env, key)), f"--env {key}={value}"
    return found


def _removable(settings: Mapping[str, _Value], kept: Mapping[str, object]) -> dict[str, _Value]:
    return {
        key: value
        for key, value in settings.items()
        if key not in kept and not _LIMITS.search(key) and not is_secret(key, value)
    }


def _without(settings: Mapping[str, _Value], key: str) -> dict[str, _Value]:
    return {name: value for name, value in settings.items() if name != key}

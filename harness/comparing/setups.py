"""The two setups of a comparison, and what differs between them."""

from collections.abc import Mapping, Sequence
from typing import Any

from specparity.backends import UsageError
from specparity.backends.errors import did_you_mean
from specparity.backends.redaction import shown_options
from specparity.config import RunConfig, config_from_options
from specparity.options import ENGINE_OPTIONS, overridden
from specparity.runner.pool import EnginePool
from specparity.specs import split_settings

_GROUPS = ("engine", "env")
_KEYS = [option.flag[2:] for option in ENGINE_OPTIONS if option.name not in (*_GROUPS, "plain_url")]


def make_configs(values: Mapping[str, Any], against: Sequence[str]) -> tuple[RunConfig, RunConfig]:
    """The baseline as the options give it, and the candidate with `against` changed."""
    if not against:
        raise UsageError(
            "Say what to change with --against KEY=VALUE, such as model=QUANTISED_DIR or env.NAME=1."
        )
    values = {**values, "plain_url": None}
    changed = dict(values)
    for key, value in split_settings("--against", against).items():
        group, _, name = key.partition(".")
        if group in _GROUPS and name:
            changed[group] = overridden(changed[group] or (), [f"{name}={value}"])
        elif key.replace("_", "-") in _KEYS:
            changed[key.replace("-", "_")] = [value] if key == "spec" else value
        else:
            known = [*_KEYS, *(f"{group}.{name or key}" for group in _GROUPS if name or key not in _GROUPS)]
            raise UsageError(
                f"--against {key}: there is no such key.{did_you_mean(key, known)} "
                f"The keys are {', '.join(_KEYS)}, engine.NAME and env.NAME."
            )
    baseline = config_from_options(values)
    try:
        return baseline, config_from_options(changed)
    except UsageError as error:
        raise in_candidate(error) from error


def in_candidate(error: UsageError) -> UsageError:
    return UsageError(f"With --against: {error}")


def settings_of(config: RunConfig, engines: EnginePool) -> dict[str, Any]:
    """What was asked for, under the keys of --against, and what the engine then chose by itself."""
    setup, info = config.setup, engines.info
    asked = {
        "backend": setup.backend,
        "model": setup.model or None,
        "spec": ", ".join(config.specs),
        "dtype": (info and info.dtype) or setup.dtype,
        "python": setup.python,
        "spec-url": setup.spec_url,
        "launch": config.launch,
        "engine version": engines.model.engine_version or None,
        "engine commit": engines.model.engine_commit,
        "device": (info and info.device) or None,
    }
    groups = {"engine": {**setup.options, **(info.settings if info else {})}, "env": setup.env}
    return asked | {f"{group}.{name}": value for group in groups for name, value in groups[group].items()}


def differences(baseline: Mapping[str, Any], candidate: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    shown = shown_options(baseline), shown_options(candidate)
    keys = [key for key in {**baseline, **candidate} if baseline.get(key) != candidate.get(key)]
    return {key: (shown[0].get(key), shown[1].get(key)) for key in keys}

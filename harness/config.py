"""What to run, checked. The CLI, the pytest plugin and the Python API all make one of these."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from specparity import servers
from specparity.backends import Setup, Spec, UsageError
from specparity.backends.errors import did_you_mean
from specparity.backends.redaction import holds_credential
from specparity.backends.registry import find_backend
from specparity.cases.tiny.store import SCRIPT_PREFIX
from specparity.options import DEFAULT_BACKEND, DEFAULT_MAX_REQUESTS, DEFAULT_MODEL, DEFAULT_TIMEOUT
from specparity.specs import (
    bare_k,
    format_spec,
    parse_spec,
    parse_value,
    spec_label,
    split_settings,
    swept_labels,
)

_DTYPES = {
    "float64": ("fp64", "double"),
    "float32": ("fp32", "f32", "float"),
    "bfloat16": ("bf16",),
    "float16": ("fp16", "f16", "half"),
    "auto": (),
}
_Number = TypeVar("_Number", int, float)


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    setup: Setup
    #: The setup before a launch script has added to it, and that script: what a rerun must be given.
    given: Setup
    launch: str | None
    #: By label, in the order given.
    specs: Mapping[str, Spec]
    #: False if they are only the backend's default, so that a search may pick its own.
    specs_chosen: bool = True
    notes: tuple[str, ...]
    #: A sentence on what `launch` was taken for.
    read_as: str | None = None
    max_tokens: int | None
    min_acceptance: float | None
    strict: bool
    cache: bool
    allow_known_bugs: bool = False
    screen: bool = False
    #: Whether logprobs are compared even where no outputs diverge.
    drift: bool = False
    #: Whether near-ties are run again in float32.
    float32: bool = True
    #: Whether its model is one of several, of which an engine may well refuse some under a spec.
    swept: bool = False
    sweeps_k: bool = False
    #: Further models to run in the same way, after that of the setup.
    more_models: tuple[str, ...] = ()


def make_config(
    *,
    backend: str | None = None,
    model: str | os.PathLike[str] | None = None,
    specs: Sequence[str | Mapping[str, Any]] = (),
    dtype: str | None = None,
    python: str | os.PathLike[str] | None = None,
    engine: Mapping[str, Any] | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | str | None = None,
    plain_url: str | None = None,
    spec_url: str | None = None,
    launch: str | os.PathLike[str] | None = None,
    max_tokens: int | str | None = None,
    min_acceptance: float | str | None = None,
    strict: bool = False,
    allow_known_bugs: bool = False,
    cache: bool = True,
    screen: bool = False,
    drift: bool = False,
    float32: bool = True,
) -> RunConfig:
    launch = None if launch is None else os.fspath(launch)
    uses_servers = backend == servers.BACKEND or (plain_url, spec_url, launch) != (None, None, None)
    if backend is None:
        backend = servers.BACKEND if uses_servers else DEFAULT_BACKEND
    adapter = find_backend(backend)
    default_specs = adapter.default_specs
    if os.fspath(model or "").startswith(SCRIPT_PREFIX) and "draft" in adapter.methods:
        default_specs = ("draft",)
    if model is not None and not os.fspath(model).strip():
        raise UsageError("--model is empty. Give a hub name, a folder or tiny:ARCH.")
    if holds_credential("model", os.fspath(model or "")) and "://" in os.fspath(model or ""):
        raise UsageError(
            "--model holds a credential, and reports show it. Give that as a variable, like HF_TOKEN."
        )
    given = Setup(
        backend=backend,
        model=expand_home(
            os.fspath(model or ("" if uses_servers else adapter.default_model or DEFAULT_MODEL))
        ),
        dtype=_dtype(dtype),
        options=dict(engine or {}),
        env={key: str(value) for key, value in (env or {}).items()},
        python=None if python is None else os.fspath(python),
        timeout=positive("--timeout", timeout, float) or DEFAULT_TIMEOUT,
        plain_url=plain_url,
        spec_url=spec_url,
    )
    swept = {label: k for spec in specs for label, k in swept_labels(spec_label(spec)).items()}
    labels = list(swept)
    if not uses_servers and any(map(bare_k, labels)):
        default = parse_spec(default_specs[0])
        labels = [format_spec(replace(default, k=k)) if (k := bare_k(x)) else x for x in labels]
    served = servers.server_setup(given, labels, launch) if uses_servers else None
    return RunConfig(
        setup=served.setup if served else given,
        given=given,
        launch=launch,
        specs={label: parse_spec(label) for label in (served.labels if served else labels or default_specs)},
        specs_chosen=bool(labels or served),
        notes=served.notes if served else (),
        read_as=served.read_as if served else None,
        max_tokens=positive("--max-tokens", max_tokens, int),
        min_acceptance=fraction("--min-acceptance", min_acceptance),
        strict=strict,
        allow_known_bugs=allow_known_bugs,
        cache=cache,
        sweeps_k=any(swept.values()),
        screen=screen,
        drift=drift,
        float32=float32,
    )


def config_from_options(values: Mapping[str, Any]) -> RunConfig:
    """`values` holds the text of each of ENGINE_OPTIONS, and perhaps of the other RUN_OPTIONS, by name."""
    engine = split_settings("--engine", values["engine"] or ())
    return make_config(
        **{name: values[name] for name in ("backend", "model", "dtype", "python", "timeout")},
        **{name: values.get(name) for name in ("max_tokens", "min_acceptance")},
        **{name: values[name] for name in ("plain_url", "spec_url", "launch")},
        specs=values["spec"] or (),
        engine={key.replace("-", "_"): parse_value(text) for key, text in engine.items()},
        env=split_settings("--env", values["env"] or ()),
        strict=bool(values.get("strict")),
        allow_known_bugs=bool(values.get("allow_known_bugs")),
        cache=not values.get("no_cache"),
        screen=bool(values.get("screen")),
        drift=bool(values.get("drift")),
        float32=not values.get("no_float32"),
    )


def expand_home(model: str) -> str:
    """A shell leaves the ~ in --model=~/x and in model=~/x alone."""
    return str(Path(model).expanduser()) if model.startswith("~/") else model


def _dtype(name: str | None) -> str | None:
    if name is None:
        return None
    word = str(name).lower().removeprefix("torch.")
    for dtype, aliases in _DTYPES.items():
        if word in (dtype, *aliases):
            return dtype
    raise UsageError(
        f"There is no dtype {name!r}.{did_you_mean(word, _DTYPES)} Use one of {', '.join(_DTYPES)}; "
        "quantisation is the checkpoint's, or goes with --engine."
    )


def positive(flag: str, value: Any, kind: Callable[[str], _Number]) -> _Number | None:
    if value is None:
        return None
    try:
        number = kind(str(value))
    except ValueError:
        number = kind("0")
    if not 0 < number < math.inf:
        raise UsageError(
            f"{flag} takes a {'whole number' if kind is int else 'number'} above 0, not {value!r}."
        )
    return number


def most_requests(value: int | str | None) -> int | None:
    return None if value == "all" else positive("--max-requests", value, int) or DEFAULT_MAX_REQUESTS


def fraction(flag: str, value: Any) -> float | None:
    """From 0.25 or 25%."""
    if value is None:
        return None
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not 0 <= number <= 1:
        raise UsageError(f"{flag} takes a fraction from 0 to 1, such as 0.25 or 25%, not {value!r}.")
    return number

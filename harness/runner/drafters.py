"""Builds the drafters that a spec asks for by description: a tiny model, a noisy copy or a head."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path

from specparity.backends import ModelInfo, Setup, Spec, UsageError, boundaries
from specparity.backends.registry import find_backend
from specparity.backends.values import DEFAULT_K
from specparity.cases.tiny.store import HEAD_METHODS, ModelStore, is_script
from specparity.config import expand_home
from specparity.specs import draft_length

# With k=4, about one draft in four is accepted whole, and the rest break off at every position.
DEFAULT_ERROR_RATE = 0.3


def resolve_drafter(spec: Spec, store: ModelStore, setup: Setup, info: ModelInfo, *, tiny: bool) -> Spec:
    # A spec with the engine's own options may say in them where its head is.
    names_a_place = any(isinstance(value, str | dict) for value in spec.options.values())
    headless = spec.method in HEAD_METHODS and spec.model is None and not names_a_place
    if headless and spec.method in find_backend(setup.backend).methods:
        return replace(
            spec, model=store.head(setup.model, info.fingerprint or "", spec.method, spec.k or DEFAULT_K)
        )
    options = dict(spec.options)
    if (
        spec.method == "draft"
        and spec.model is None
        and "error_rate" not in options
        and is_script(setup.model)
    ):
        return replace(spec, model=store.script_drafter(setup.model, draft_length(spec)))
    # A copy of a tiny target costs nothing, so it needs no asking for.
    default = DEFAULT_ERROR_RATE if tiny and spec.method == "draft" and spec.model is None else None
    error_rate = options.pop("error_rate", default)
    if error_rate is None:
        return replace(spec, model=spec.model and store.resolve(expand_home(spec.model)))
    if spec.method != "draft" or spec.model is not None:
        raise UsageError(
            "error_rate makes a noisy copy of the target. Use draft:error_rate=X, with no model."
        )
    if type(error_rate) not in (int, float) or not 0 <= error_rate <= 1:
        raise UsageError(f"error_rate is a fraction from 0 to 1, not {error_rate!r}.")
    return replace(
        spec, model=store.noisy_copy(setup.model, info.fingerprint or "", error_rate), options=options
    )


def drafter_context(spec: Spec) -> int | None:
    """As the spec or the drafter's config has it."""
    if type(length := spec.options.get("max_model_len")) is int:
        return length
    if spec.model is None:
        return None
    with contextlib.suppress(Exception):
        path = Path(spec.model, "config.json")
        if not Path(spec.model).exists():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(spec.model, "config.json"))
        return boundaries.of_config(json.loads(path.read_bytes())).get("trained length")
    return None

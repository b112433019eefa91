"""Merges every way of asking vLLM for speculation into its own `speculative_config`."""

import json
import re
from collections.abc import Sequence
from typing import Any

from specparity.launch.options import ServeOption

_CONFIG = "--speculative-config"
_FLAT_KEYS = {
    "--spec-method": "method",
    "--spec-model": "model",
    "--spec-tokens": "num_speculative_tokens",
    # The flags of releases before 0.8, which later ones reject.
    "--speculative-model": "model",
    "--num-speculative-tokens": "num_speculative_tokens",
    "--ngram-prompt-lookup-max": "prompt_lookup_max",
    "--ngram-prompt-lookup-min": "prompt_lookup_min",
    "--speculative-draft-tensor-parallel-size": "draft_tensor_parallel_size",
    "-spec-draft-tp": "draft_tensor_parallel_size",
    "--speculative-max-model-len": "max_model_len",
    "--speculative-model-quantization": "quantization",
    "--speculative-disable-by-batch-size": "disable_by_batch_size",
    "--speculative-disable-mqa-scorer": "disable_mqa_scorer",
    "--spec-decoding-acceptance-method": "acceptance_method",
    "--typical-acceptance-sampler-posterior-threshold": "posterior_threshold",
    "--typical-acceptance-sampler-posterior-alpha": "posterior_alpha",
    "--disable-logprobs-during-spec-decoding": "disable_logprobs",
}


def is_speculation(option: ServeOption) -> bool:
    return option.name == _CONFIG or option.name in _FLAT_KEYS


def speculative_config(options: Sequence[ServeOption], notes: list[str]) -> dict[str, Any] | None:
    config = _json_config([option for option in options if option.name == _CONFIG], notes)
    flat = {_FLAT_KEYS[option.name]: option for option in options if option.name in _FLAT_KEYS}
    if not flat:
        return config
    config = config or {}
    for key, option in flat.items():
        if key in config:
            raise option.place.error(f"{option.name} and {_CONFIG} both set {key!r}. Keep one of them.")
        config[key] = _flat_value(key, option)
    if config.get("model") == "[ngram]":
        del config["model"]
        config.setdefault("method", "ngram")
    if any(option.name not in ("--spec-method", "--spec-model", "--spec-tokens") for option in flat.values()):
        notes.append(f"The old speculation flags were rewritten as {_CONFIG}.")
    return config


def _json_config(options: Sequence[ServeOption], notes: list[str]) -> dict[str, Any] | None:
    whole = [_parse_object(option) for option in options if not option.keys]
    dotted: dict[str, Any] = {}
    for option in options:
        if option.keys:
            _set_dotted(dotted, option)
    if dotted and whole:
        notes.append(f"As in vLLM, the dotted {_CONFIG} keys replace the JSON object and do not add to it.")
    elif len(whole) > 1:
        notes.append(f"{_CONFIG} is given more than once. As in vLLM, only the last one counts.")
    config = dotted or (whole[-1] if whole else None)
    return None if config is None else {key.replace("-", "_"): value for key, value in config.items()}


def _parse_object(option: ServeOption) -> dict[str, Any] | None:
    text = option.value()
    try:
        config = None if text == "None" else json.loads(text)
    except ValueError as error:
        raise option.place.error(
            f"{_CONFIG} is not valid JSON ({error}). Put single quotes around the whole object, and plain "
            "double quotes around its keys and strings."
        ) from None
    if config is not None and not isinstance(config, dict):
        raise option.place.error(f"{_CONFIG} is not a JSON object. Write it as '{{\"method\": ...}}'.")
    return config


def _set_dotted(config: dict[str, Any], option: ServeOption) -> None:
    *parents, key = option.keys
    for parent in parents:
        if not isinstance(config.get(parent), dict):
            config[parent] = {}
        config = config[parent]
    value = option.value().split(",") if key.endswith("+") else _scalar(option.value())
    key = key.removesuffix("+")
    if isinstance(value, list) and isinstance(config.get(key), list):
        value = config[key] + value
    config[key] = value


def _flat_value(key: str, option: ServeOption) -> Any:
    if key in ("disable_mqa_scorer", "disable_logprobs"):
        return not option.values or option.value().lower() != "false"
    return option.value() if key == "model" else _scalar(option.value())


def _scalar(text: str) -> Any:
    # vLLM reads 8k as 8000 and 8K as 8192.
    if size := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([kmgKMG])", text):
        base = 1024 if size[2].isupper() else 1000
        return int(float(size[1]) * base ** ("kmg".index(size[2].lower()) + 1))
    try:
        return json.loads(text)
    except ValueError:
        return text

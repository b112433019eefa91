"""Puts the options of `--config FILE.yaml` before those of the command line, which then win, as in vLLM."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

import yaml

from specparity.launch.files import read_named_file
from specparity.launch.options import ServeOption, group_options
from specparity.launch.state import State
from specparity.launch.unknowns import Place, known
from specparity.launch.yaml_text import yaml_documents

# Nearly every switch has a --no- form. These have none, so `false` is no option at all.
_WITHOUT_NEGATION = (
    "aggregate-engine-logging",
    "data-parallel-multi-port-external-lb",
    "disable-log-stats",
    "grpc",
    "headless",
)


def inline_config(
    options: list[ServeOption], state: State, on_host: Callable[[str], str], notes: list[str]
) -> list[ServeOption]:
    configs = [option for option in options if option.name == "--config"]
    if not configs:
        return options
    config, *others = configs
    if others:
        raise config.place.error("The server takes only one --config. Merge the files.")
    if "=" in config.words[0]:
        notes.append("vLLM ignores --config=FILE written with an equals sign, but the file was read here.")
    inlined = []
    settings = _load(known(read_named_file(config.value(), state, config.place)), config.value())
    for key, value in settings.items():
        words = [on_host(word) for word in _words(key.replace("\0", ""), value, notes)]
        inlined += group_options(words, config.place)
    return inlined + [option for option in options if option is not config]


def _load(text: str, file: str) -> dict[str, Any]:
    match yaml_documents(text, file, yaml.SafeLoader):
        case [dict(settings)]:
            # The round trip turns dates into the text that the engine would get.
            with contextlib.suppress(ValueError):
                return dict(json.loads(json.dumps(settings, default=str, skipkeys=True)))
    raise Place(file, 1).error("The file holds no options. Write one `name: value` on each line.")


def _words(key: str, value: object, notes: list[str]) -> list[str]:
    if value is False and "_" in key:
        notes.append(f"As in vLLM, `{key}: false` has no effect: it needs dashes in place of underscores.")
        return []
    if value is False:
        if key in _WITHOUT_NEGATION:
            return []
        notes.append(f"`{key}: false` became --no-{key}, although vLLM 0.23 and earlier ignore it.")
        return [f"--no-{key}"]
    if value is True:
        return [f"--{key}"]
    if isinstance(value, list):
        values = [str(item) for item in value]
    else:
        values = [json.dumps(value) if isinstance(value, dict) else str(value)]
    return [word.replace("\0", "") for word in (f"--{key}", *values)] if values else []

"""Sorts vLLM's options into the model, the speculation, those that specparity sets itself, and the rest."""

from collections.abc import Mapping

from specparity.launch import environment
from specparity.launch.config_file import inline_config
from specparity.launch.engines.flags import OURS, left_out, multi_node_error, options_of
from specparity.launch.engines.vllm_speculation import is_speculation, speculative_config
from specparity.launch.options import ServeOption
from specparity.launch.script import LaunchScript
from specparity.launch.shell import Launch
from specparity.launch.unknowns import Place, known

_ADDRESS = ("--host", "--port", "--uds", "--root-path")
_MEASUREMENT = ("--disable-log-stats", "--per-request-spec-decode-metrics")


def describe(launch: Launch, environ: Mapping[str, str], notes: list[str]) -> LaunchScript:
    positional, options = _separate_model(options_of(launch, notes))
    options = inline_config(options, launch.state, launch.on_host, notes)
    if any(o.name == "--headless" for o in options) or _last_value(options, "--nnodes") not in (None, "1"):
        raise multi_node_error(launch.place)
    if positional is None and not any(option.name == "--model" for option in options):
        known("".join(launch.server.words[:1]))
    api_keys = [value for option in options if option.name == "--api-key" for value in option.values]
    return LaunchScript(
        backend="openai",
        model=_model_name(positional, options, launch.place),
        arguments=_passed_through(options, notes),
        dtype=_last_value(options, "--dtype"),
        speculative_config=speculative_config(options, notes),
        env=environment.exported_variables(launch, environ, api_keys, notes),
        python=environment.interpreter(launch, notes),
    )


def _separate_model(options: list[ServeOption]) -> tuple[ServeOption | None, list[ServeOption]]:
    """The model that is given by position, which argparse takes after other options too."""
    if options and not options[0].name:
        return options[0], options[1:]
    if any(option.name == "--model" for option in options):
        return None, options
    surplus = [o for o in options if not o.is_list and len(o.values) == (1 if o.is_switch else 2)]
    if len(surplus) != 1 or not surplus[0].words[1:]:
        return None, options
    words, place = surplus[0].words, surplus[0].place
    return ServeOption(words[-1:], place), [
        ServeOption(words[:-1], place) if o is surplus[0] else o for o in options
    ]


def _model_name(positional: ServeOption | None, options: list[ServeOption], place: Place) -> str:
    model = positional.value() if positional else _last_value(options, "--model")
    if model is None:
        raise place.error("The command names no model. Put it right after `vllm serve`.")
    return model


def _last_value(options: list[ServeOption], name: str) -> str | None:
    return next((option.value() for option in reversed(options) if option.name == name), None)


def _passed_through(options: list[ServeOption], notes: list[str]) -> tuple[str, ...]:
    words: list[str] = []
    dropped = []
    for option in options:
        if _is_ours(option):
            dropped.append(option.name)
            # Its own value may be unknown. What follows that may be other options.
            known("".join(option.values[0 if option.is_switch else 1 :]))
        elif option.name not in ("--model", "--dtype") and not is_speculation(option):
            words += map(known, option.words)
    notes += left_out(dropped, OURS)
    return tuple(words)


def _is_ours(option: ServeOption) -> bool:
    name = option.name
    return name in (*_ADDRESS, *_MEASUREMENT, "--api-key", "--enable-ssl-refresh") or name.startswith(
        "--ssl-"
    )

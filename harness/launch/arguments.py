"""Sorts a server's options into the model, those that specparity sets itself, and the rest."""

from specparity.launch.options import ServeOption
from specparity.launch.speculation import is_speculation
from specparity.launch.unknowns import Place, known

_ADDRESS = ("--host", "--port", "--uds", "--root-path")
_MEASUREMENT = ("--disable-log-stats", "--per-request-spec-decode-metrics")


def separate_model(options: list[ServeOption]) -> tuple[ServeOption | None, list[ServeOption]]:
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


def model_name(positional: ServeOption | None, options: list[ServeOption], place: Place) -> str:
    model = positional.value() if positional else last_value(options, "--model")
    if model is None:
        raise place.error("The command names no model. Put it right after `vllm serve`.")
    return model


def last_value(options: list[ServeOption], name: str) -> str | None:
    return next((option.value() for option in reversed(options) if option.name == name), None)


def require_one_node(options: list[ServeOption], place: Place) -> None:
    if any(o.name == "--headless" for o in options) or last_value(options, "--nnodes") not in (None, "1"):
        raise place.error(
            "This is a multi-node launch, and specparity starts servers on one machine. Start both servers "
            "yourself, and pass --plain-url and --spec-url."
        )


def passed_through(options: list[ServeOption], notes: list[str]) -> tuple[str, ...]:
    words: list[str] = []
    dropped = []
    for option in options:
        if _is_ours(option):
            dropped.append(option.name)
            # Its own value may be unknown. What follows that may be other options.
            known("".join(option.values[0 if option.is_switch else 1 :]))
        elif option.name not in ("--model", "--dtype") and not is_speculation(option):
            words += map(known, option.words)
    if dropped:
        names = ", ".join(dict.fromkeys(dropped))
        notes.append(f"Left out {names}: specparity sets the address, access and statistics itself.")
    return tuple(words)


def _is_ours(option: ServeOption) -> bool:
    name = option.name
    return name in (*_ADDRESS, *_MEASUREMENT, "--api-key", "--enable-ssl-refresh") or name.startswith(
        "--ssl-"
    )

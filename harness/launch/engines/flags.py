"""What the engines' readers share."""

import os
import re
from collections.abc import Iterable

from specparity.backends import UsageError
from specparity.launch.options import ServeOption, group_options
from specparity.launch.shell import Launch
from specparity.launch.unknowns import Place, is_only_unset

OURS = "specparity sets the address, access and statistics itself"


def options_of(launch: Launch, notes: list[str]) -> list[ServeOption]:
    options = group_options([launch.on_host(word) for word in launch.server.words], launch.place)
    kept = {word for option in options for word in option.words}
    if any(is_only_unset(word) and word not in kept for word in launch.server.words):
        notes.append("Variables in the command that are not set were taken as empty.")
    return options


def left_out(flags: Iterable[str], reason: str) -> list[str]:
    """A note, if there are any."""
    names = ", ".join(dict.fromkeys(flags))
    return [f"Left out {names}: {reason}."] if names else []


def as_setting(flag: str, value: object) -> tuple[str, object]:
    """`--no-mmap` is mmap=False."""
    if value is True and flag.startswith("--no-"):
        flag, value = flag.removeprefix("--no"), False
    return flag.lstrip("-").replace("-", "_"), value


def as_number(text: str) -> int | float | str:
    if re.fullmatch(r"-?\d{1,18}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?(\d+\.\d*|\.\d+|\d+(\.\d*)?e-?\d{1,2})", text) else text


def from_here(name: str, launch: Launch) -> str:
    """A relative path that is meant from the script's folder. Any other name stays as it is."""
    path = launch.state.path(name)
    return path if name and os.path.lexists(path) else name


def multi_node_error(place: Place) -> UsageError:
    return place.error(
        "This is a multi-node launch, and specparity starts servers on one machine. Start both servers "
        "yourself, and pass --plain-url and --spec-url."
    )

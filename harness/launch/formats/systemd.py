"""systemd units with their drop-ins, and Podman's .container units."""

import os
import re
from collections import defaultdict
from pathlib import Path, PurePath

from specparity.launch.containers import Container
from specparity.launch.files import read_named_file
from specparity.launch.formats.service import LaunchFile, Service, read_env_file
from specparity.launch.scanner import NAME, unescape
from specparity.launch.state import State
from specparity.launch.unknowns import Place, known, unknown, unset

_Settings = defaultdict[str, list[str]]
_QUOTED = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""


def matches(file: LaunchFile) -> object:
    # A shell script may write a unit with `cat`, and then it does not begin with one.
    return re.match(r"(?:\s*[#;].*\n)*\s*(\[(Unit|Service|Container|Install)\]|ExecStart=)", file.text)


def read(file: LaunchFile) -> list[Service]:
    place, state = file.place("^ *Exec(Start)?="), file.state.copy()
    drop_ins = sorted(Path(f"{file.name}.d").glob("*.conf"))
    texts = [file.text, *(known(read_named_file(str(path), state, place)) for path in drop_ins)]
    settings = _settings("\n".join(texts), file, place)
    variables = _variables(settings, state, place)
    if settings["Image"]:
        return [Service("", place, state, _container(settings, variables, file.in_its_folder(), place))]
    for name, value in variables.items():
        state.assign(name, value)
        state.exported.add(name)
    state.exported -= {name for line in settings["UnsetEnvironment"] for name in line.split()}
    for folder in settings["WorkingDirectory"][-1:]:
        state.variables["PWD"] = state.path(state.text("HOME") if folder == "~" else folder.removeprefix("-"))
    return [Service("", place, state, _command(line, state, place)) for line in settings["ExecStart"]]


def _settings(text: str, file: LaunchFile, place: Place) -> _Settings:
    """An empty value clears the earlier ones. A comment does not end a continued line."""
    unit = PurePath(file.name)
    specifiers = {"%": "%", "h": file.state.text("HOME"), "u": file.state.text("USER"), "n": unit.name}
    specifiers |= {"N": unit.stem, "p": unit.stem.partition("@")[0]}
    if instance := unit.stem.partition("@")[2]:
        specifiers |= {"i": instance, "I": instance}

    def specifier(found: re.Match[str]) -> str:
        return specifiers.get(found[1]) or unknown(place, f"Only systemd knows the value of {found[0]}.")

    settings: _Settings = defaultdict(list)
    joined = re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*[#;].*\n", "", text))
    for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", joined):
        settings[key] = [*settings[key], re.sub("%([%A-Za-z])", specifier, value)] if value else []
    return settings


def _words(line: str, place: Place) -> list[str]:
    """Unlike a shell, systemd resolves backslashes inside both kinds of quotes."""
    word = rf"""(?:{_QUOTED}|[^\s'"\\]|\\.)+"""
    if re.sub(word, "", line).strip():
        raise place.error("A quote in this unit is never closed. Close it.")
    return [
        unescape(re.sub(rf"(\\.)|{_QUOTED}", lambda part: "".join(part.groups("")), found[0]))
        for found in re.finditer(word, line)
    ]


def _variables(settings: _Settings, state: State, place: Place) -> dict[str, str]:
    """Those of a file win."""
    words = [word for line in settings["Environment"] for word in _words(line, place)]
    variables = dict(word.split("=", 1) for word in words if "=" in word)
    for name in settings["EnvironmentFile"]:
        if not name.startswith("-") or os.path.lexists(state.path(name[1:])):
            variables |= read_env_file(name.removeprefix("-"), state, place)
    return variables


def _command(line: str, state: State, place: Place) -> list[str]:
    """`$NAME` alone is split into words, and `${NAME}` never is."""

    def value(found: re.Match[str]) -> str:
        return state.environment().get(found[1], unset(place, found[1])) if found[1] else "$"

    command = line.lstrip("@-:+!")
    prefixes, given = line.removesuffix(command), _words(command, place)
    if "@" in prefixes:
        del given[1:2]
    if ":" in prefixes:
        return given
    words = []
    for word in given:
        if alone := re.fullmatch(rf"\$({NAME})", word):
            words += _words(value(alone), place)
        else:
            words.append(re.sub(rf"\$\$|\$\{{({NAME})\}}", value, word))
    return words


def _container(settings: _Settings, variables: dict[str, str], host: State, place: Place) -> Container:
    container = Container(env=variables, folder="".join(settings["WorkingDir"][-1:]))
    for source, target, *_ in (f"{volume}:".split(":") for volume in settings["Volume"]):
        container.mount(source, target, host)
    entrypoint, command = (_words("".join(settings[key][-1:]), place) for key in ("Entrypoint", "Exec"))
    container.set_command(settings["Image"][-1], entrypoint or None, command)
    return container

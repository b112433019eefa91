"""Docker Compose files."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import msgspec

from specparity.launch.containers import Container
from specparity.launch.files import read_named_file
from specparity.launch.formats.service import LaunchFile, Service, read_env_file, split_words, typed
from specparity.launch.scanner import NAME
from specparity.launch.state import State
from specparity.launch.unknowns import Place, first_hole, known, unknown, unset
from specparity.launch.yaml_text import yaml_documents

# A default may hold JSON or another variable, so its closing brace is found by counting.
_VARIABLE = re.compile(rf"\$(?:\$|({NAME})|\{{({NAME})(:?[-+?])?)")
_MAIN_FILE = re.compile(r"((?:docker-)?compose)\.ya?ml")


class _EnvFile(msgspec.Struct):
    path: str
    required: str = "true"


class _Mount(msgspec.Struct):
    source: str = ""
    target: str = ""


class _ComposeService(msgspec.Struct):
    image: str | None = None
    entrypoint: str | list[str] | None = None
    command: str | list[str] | None = None
    environment: dict[str, str | None] = {}
    env_file: str | list[str | _EnvFile] = []
    volumes: list[str | _Mount] | None = None
    configs: list[str | _Mount] = []
    working_dir: str = ""


def matches(file: LaunchFile) -> bool:
    return bool(_services(file.mapping))


def read(file: LaunchFile) -> list[Service]:
    host = file.in_its_folder()
    variables = _project_variables(host, file.place())
    document = file.mapping
    if main := _MAIN_FILE.fullmatch(PurePath(file.name).name):
        overrides = (f"{main[1]}.override.{suffix}" for suffix in ("yml", "yaml"))
        for name in [name for name in overrides if os.path.lexists(host.path(name))][:1]:
            document = _merged(document, _load(name, host, file.place()))
    services = []
    for name in _services(document):
        place = file.place(rf"^ *{re.escape(name)}:")
        keys = _interpolated(_extended(name, document, host, place), variables, place)
        service = typed(keys, _ComposeService, place, f"The service {name}".strip())
        container = _container(service, host, variables, place)
        _add_configs(service, _interpolated(document.get("configs"), variables, place), container, host)
        container.use_gpus(_device_ids(keys))
        services.append(Service(name, place, file.state, container))
    return services


def _services(document: Mapping[str, Any]) -> dict[str, Any]:
    """An issue often quotes one service without the lines above it."""
    if isinstance(services := document.get("services"), dict):
        return {str(name): keys for name, keys in services.items() if isinstance(keys, dict)}
    if "apiVersion" in document:
        return {}
    named = {"": document, **document}.items()
    return {
        str(name): keys
        for name, keys in named
        if isinstance(keys, dict) and "image" in keys and "args" not in keys
        if keys.keys() & {"command", "entrypoint", "environment"}
    }


def _load(name: str, host: State, place: Place) -> dict[str, Any]:
    documents = yaml_documents(known(read_named_file(name, host, place)), name)
    return documents[0] if documents and isinstance(documents[0], dict) else {}


def _extended(name: str, document: Mapping[str, Any], host: State, place: Place) -> Any:
    if (keys := _services(document).get(name)) is None:
        raise place.error(f"It extends the service {name}, which is not defined. Check the name.")
    base = keys.get("extends") or {}
    base = base if isinstance(base, dict) else {"service": base}
    source = _load(str(base["file"]), host, place) if "file" in base else document
    return _merged(_extended(str(base.get("service")), source, host, place) if base else {}, keys)


def _merged(base: Any, changes: Any, key: str = "") -> Any:
    """As Compose merges: a command is replaced, other lists are joined, and mappings go key by key."""
    if key == "environment":
        base, changes = _as_mapping(base), _as_mapping(changes)
    if isinstance(changes, dict):
        base = base if isinstance(base, dict) else {}
        return base | {name: _merged(base.get(name), value, name) for name, value in changes.items()}
    joins = isinstance(base, list) and isinstance(changes, list) and key not in ("command", "entrypoint")
    return base + changes if joins else changes


def _as_mapping(environment: Any) -> Any:
    if not isinstance(environment, list):
        return environment or {}
    entries = (str(entry).partition("=") for entry in environment)
    return {name: value if equals else None for name, equals, value in entries}


def _project_variables(host: State, place: Place) -> dict[str, str]:
    """The shell's, over those of the .env file beside the Compose file."""
    shell = host.environment()
    if not os.path.isfile(host.path(".env")):  # noqa: PTH113 (never raises)
        return shell
    return read_env_file(".env", host, place, lambda text, above: _expand(text, above | shell, place)) | shell


def _interpolated(value: Any, variables: Mapping[str, str], place: Place) -> Any:
    if isinstance(value, dict):
        return {key: _interpolated(item, variables, place) for key, item in value.items()}
    if isinstance(value, list):
        return [_interpolated(item, variables, place) for item in value]
    return _expand(value, variables, place) if isinstance(value, str) else value


def _expand(text: str, variables: Mapping[str, str], place: Place) -> str:
    done, start = "", 0
    while found := _VARIABLE.search(text, start):
        done += text[start : found.start()]
        name, operator, start = found[1] or found[2], found[3] or "", found.end()
        operand = ""
        if found[2]:
            end = _closing_brace(text, start)
            if end is None or (end > start and not operator):
                return done + unknown(
                    place, f"Compose cannot expand this ${{{name}.", "For a shell's, write $$."
                )
            operand, start = text[start:end], end + 1
        is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables
        if not name:
            done += "$"
        elif operator.endswith("+"):
            done += _expand(operand, variables, place) if is_set else ""
        elif operator.endswith("-") and not is_set:
            done += _expand(operand, variables, place)
        else:
            done += variables[name] if is_set else unset(place, name)
    return done + text[start:]


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for index in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[index], 0)
        if not depth:
            return index
    return None


def _container(service: _ComposeService, host: State, variables: dict[str, str], place: Place) -> Container:
    container = Container(folder=service.working_dir)
    for entry in [service.env_file] if isinstance(service.env_file, str) else service.env_file:
        env_file = _EnvFile(entry) if isinstance(entry, str) else entry
        if missing := first_hole(read_named_file(env_file.path, host, place)):
            # It matters only if this service is the server.
            container.doubt += "" if env_file.required.lower() == "false" else missing
            continue
        container.env |= read_env_file(
            env_file.path, host, place, lambda text, above: _expand(text, above | variables, place)
        )
    for name, value in service.environment.items():
        if value is not None or name in variables:
            container.env[name] = variables[name] if value is None else value
    for volume in service.volumes or ():
        mount = _Mount(*volume.split(":")[:2]) if isinstance(volume, str) else volume
        container.mount(re.sub(r"^~(?=/|$)", lambda _: host.text("HOME"), mount.source), mount.target, host)
    entrypoint, command = (
        split_words(words, place) if isinstance(words, str) else words
        for words in (service.entrypoint, service.command)
    )
    container.set_command(service.image or "", entrypoint, command or [])
    return container


def _add_configs(service: _ComposeService, configs: Any, container: Container, host: State) -> None:
    for entry in service.configs:
        mount = _Mount(entry) if isinstance(entry, str) else entry
        match configs.get(mount.source) if isinstance(configs, dict) else None:
            case {"content": str(content)}:
                container.files[mount.target or f"/{mount.source}"] = first_hole(content) or content
            case {"file": str(path)}:
                container.mount(host.path(path), mount.target or f"/{mount.source}", host)


def _device_ids(keys: Any) -> str:
    match keys:
        case {"deploy": {"resources": {"reservations": {"devices": [{"device_ids": list(ids)}]}}}} | {
            "gpus": [{"device_ids": list(ids)}]
        }:
            return ",".join(map(str, ids))
    return ""

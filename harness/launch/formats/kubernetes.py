"""Kubernetes manifests of any kind that has containers, with the ConfigMaps beside them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from specparity.launch.containers import Container
from specparity.launch.formats.service import LaunchFile, Service, typed
from specparity.launch.state import State
from specparity.launch.unknowns import Place, unset

_ConfigMaps = Mapping[str, Mapping[str, str]]


class _Reference(msgspec.Struct):
    name: str = ""
    key: str = ""


class _Source(msgspec.Struct, rename="camel"):
    config_map_key_ref: _Reference | None = None
    config_map_ref: _Reference | None = None
    prefix: str = ""


class _Variable(msgspec.Struct, rename="camel"):
    name: str
    value: str | None = None
    value_from: _Source | None = None


class _VolumeMount(msgspec.Struct, rename="camel"):
    name: str
    mount_path: str
    sub_path: str = ""


class _PodContainer(msgspec.Struct, rename="camel"):
    name: str = ""
    image: str = ""
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[_Variable] | None = None
    env_from: list[_Source] | None = None
    volume_mounts: list[_VolumeMount] | None = None
    working_dir: str = ""


def matches(file: LaunchFile) -> bool:
    return any(_pods(file.documents, ""))


def read(file: LaunchFile) -> list[Service]:
    config_maps = dict(_config_maps(file.documents))
    found = [(owner, pod, keys) for owner, pod in _pods(file.documents, "") for keys in pod["containers"]]
    owners = [owner for owner, _, _ in found]
    services = []
    for owner, pod, keys in found:
        place = file.place(r"^[ -]*(args|command):" if len(found) == 1 else rf"name: *{re.escape(owner)}$")
        spec = typed(keys, _PodContainer, place, "A container")
        container = Container(folder=spec.working_dir)
        _set_variables(spec, config_maps, container, file.state, place)
        _mount_volumes(spec, pod.get("volumes"), config_maps, container, file.state)
        entrypoint, arguments = (
            [_expand(word, container.env, file.state, place) for word in words or ()]
            for words in (spec.command, spec.args)
        )
        container.set_command(spec.image, entrypoint or None, arguments)
        name = owner if owner and owners.count(owner) == 1 else f"{owner}/{spec.name}".strip("/")
        services.append(Service(name, place, file.state, container))
    return services


def _pods(value: Any, owner: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """With its workload's name. Each kind keeps its pod at another depth, and an issue quotes a part."""
    match value:
        case {"metadata": {"name": str(name)}} if not owner:
            owner = name
    match value:
        case {"containers": list()}:
            yield owner, value
        case {"args": list(), "image": str()} | {"command": list(), "image": str()}:
            yield owner, {"containers": [value]}
        case {"args": list(), "command": list()}:
            yield owner, {"containers": [value]}
        case dict() | list():
            for item in value.values() if isinstance(value, dict) else value:
                yield from _pods(item, owner)


def _config_maps(documents: list[Any]) -> Iterator[tuple[str, dict[str, str]]]:
    for document in documents:
        match document:
            case {"kind": "ConfigMap", "metadata": {"name": str(name)}, "data": dict(data)}:
                yield name, {str(key): str(value or "") for key, value in data.items()}
            case {"items": list(items)}:
                yield from _config_maps(items)


def _set_variables(
    spec: _PodContainer, config_maps: _ConfigMaps, container: Container, host: State, place: Place
) -> None:
    for source in spec.env_from or ():
        if source.config_map_ref and (data := config_maps.get(source.config_map_ref.name)) is not None:
            container.env |= {source.prefix + name: value for name, value in data.items()}
        else:
            container.notes.append("The variables of `envFrom` are in the cluster. Give them with --env.")
    elsewhere = []
    for variable in spec.env or ():
        reference = (variable.value_from and variable.value_from.config_map_key_ref) or _Reference()
        if variable.value_from is None:
            value = _expand(variable.value or "", container.env, host, place)
        elif reference.key in config_maps.get(reference.name, {}):
            value = config_maps[reference.name][reference.key]
        else:
            value = host.environment().get(variable.name) or unset(place, variable.name)
            elsewhere.append(variable.name)
        container.env[variable.name] = value
    if elsewhere:
        container.notes.append(f"The cluster sets {', '.join(elsewhere)}. Here your shell's values are used.")


def _expand(text: str, variables: Mapping[str, str], host: State, place: Place) -> str:
    """`$(NAME)`. Kubernetes leaves an unknown one alone, which may then be a shell's `$(nproc)`."""

    def value(found: re.Match[str]) -> str:
        name = found[1] or ""
        if name in variables:
            return variables[name]
        if name.isupper():
            return host.environment().get(name) or unset(place, name)
        return found[0] if name else "$"

    return re.sub(r"\$\$|\$\(([\w.-]+)\)", value, text)


def _mount_volumes(
    spec: _PodContainer, volumes: Any, config_maps: _ConfigMaps, container: Container, host: State
) -> None:
    named = [volume for volume in volumes if isinstance(volume, dict)] if isinstance(volumes, list) else []
    for mount in spec.volume_mounts or ():
        match next((volume for volume in named if volume.get("name") == mount.name), None):
            case {"hostPath": {"path": str(path)}}:
                container.mount(f"{path}/{mount.sub_path}", mount.mount_path, host)
            case {"configMap": {"name": str(name)}} if name in config_maps:
                for key, content in config_maps[name].items():
                    if mount.sub_path in ("", key):
                        path = mount.mount_path if mount.sub_path else f"{mount.mount_path}/{key}"
                        container.files[path] = content
            case _:
                container.mount(mount.name, mount.mount_path, host)

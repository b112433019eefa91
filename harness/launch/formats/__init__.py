"""The kinds of file that start a server. Each reader turns its file into services for the shell to follow."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from specparity.launch.formats import compose, kubernetes, recipe, refusals, systemd
from specparity.launch.formats.service import LaunchFile, Service


class LaunchFormat(NamedTuple):
    name: str
    matches: Callable[[LaunchFile], object]
    read: Callable[[LaunchFile], Sequence[Service]]


def _is_marked_as_shell(file: LaunchFile) -> object:
    return file.suffix in (".sh", ".bash") or re.match(r"#!.*\b(ba|z|da)?sh\b", file.text)


def _script(file: LaunchFile) -> list[Service]:
    return [Service("", file.place(), file.state, file.text)]


#: The first that matches is taken. Those from `refusals` only say what the file is, and what to do instead.
FORMATS = (
    LaunchFormat("a shell script", _is_marked_as_shell, _script),
    LaunchFormat("a systemd unit", systemd.matches, systemd.read),
    LaunchFormat("a Python script", refusals.is_python, refusals.python_script),
    LaunchFormat("a Dockerfile", refusals.is_dockerfile, refusals.dockerfile),
    LaunchFormat("a Helm template", refusals.is_helm_template, refusals.helm_template),
    LaunchFormat("a Compose file", compose.matches, compose.read),
    LaunchFormat("a Kubernetes manifest", kubernetes.matches, kubernetes.read),
    LaunchFormat("a recipe", recipe.matches, recipe.read),
    LaunchFormat("YAML", lambda file: file.documents, refusals.other_yaml),
    LaunchFormat("shell commands", lambda file: True, _script),
)


def read_services(file: LaunchFile) -> tuple[str, Sequence[Service]]:
    kind = next(kind for kind in FORMATS if kind.matches(file))
    return kind.name, kind.read(file)

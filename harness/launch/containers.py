"""Reads `docker run`: the command inside, its variables, and where its paths are on this machine."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from specparity.launch.commands import as_server, as_shell_script
from specparity.launch.files import read_named_file
from specparity.launch.state import State
from specparity.launch.unknowns import Place, first_hole, has_hole, is_only_unset, is_unknown

_SWITCH = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|quiet|replace"
    r"|no-healthcheck|oom-kill-disable|sig-proxy)"
)
_MODEL_CACHE = "/root/.cache/huggingface"


@dataclass
class Container:
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    mounts: dict[str, str] = field(default_factory=dict)
    doubt: str = ""
    notes: list[str] = field(default_factory=list)

    def on_host(self, text: str) -> str:
        """Rewrites mounted paths, also inside JSON and NAME=PATH."""
        if not self.mounts:
            return text
        targets = "|".join(map(re.escape, sorted(self.mounts, key=len, reverse=True)))
        return re.sub(rf"(?<![^=\"',:])({targets})(?![^/\"',:])", lambda path: self.mounts[path[0]], text)


def read_container(words: list[str], host: State, place: Place) -> Container:
    container = Container()
    entrypoint = []
    rest = [word for word in words if word]
    while rest and (rest[0].startswith("-") or is_only_unset(rest[0])):
        word = rest.pop(0)
        name, equals, value = word.partition("=")
        if re.match("-[evp].", word) and not _SWITCH.fullmatch(word):
            name, value = word[:2], word[2:].removeprefix("=")
        elif rest and not (equals or _SWITCH.fullmatch(name) or is_only_unset(word)):
            value = rest.pop(0)
        if name == "--entrypoint":
            entrypoint = value.split()
        _apply_option(name, value, container, host, place)
    image, *command = rest or [""]
    container.command = entrypoint + command
    named = as_server(command) or as_shell_script(command)
    if not entrypoint and not named and re.search(r"vllm-(openai|cpu-release)", image):
        container.command = ["vllm", "serve", *command]
    cache = container.on_host(_MODEL_CACHE)
    if cache not in (_MODEL_CACHE, f"{host.text('HOME')}/.cache/huggingface") and Path(cache).is_absolute():
        container.env.setdefault("HF_HOME", _MODEL_CACHE)
    container.notes.append("The container is not started: the vLLM on this machine is used, not the image's.")
    return container


def _apply_option(name: str, value: str, container: Container, host: State, place: Place) -> None:
    if name in ("-e", "--env"):
        _set_variable(value, container, host)
    elif name == "--env-file":
        content = read_named_file(value, host, place)
        for line in content.splitlines():
            if not line.lstrip().startswith("#"):
                _set_variable(line.strip(), container, host)
    elif name in ("-v", "--volume") and (paths := re.match(r"([^:]+):(/[^:]*)", value)):
        _mount(paths[1], paths[2], container, host)
    elif name == "--mount":
        fields = dict(item.partition("=")[::2] for item in value.split(","))
        target = fields.get("target") or fields.get("dst") or fields.get("destination", "")
        _mount(fields.get("source") or fields.get("src", ""), target, container, host)
    elif name == "--gpus" and value.strip("\"'") != "all":
        container.notes.append("--gpus was dropped: set CUDA_VISIBLE_DEVICES to choose the GPUs.")
    elif name.startswith("--cpuset"):
        container.notes.append(f"{name} was dropped, so the servers are not pinned.")


def _set_variable(text: str, container: Container, host: State) -> None:
    name, equals, value = text.partition("=")
    if is_unknown(name):
        container.doubt += first_hole(name)
    elif name and not has_hole(name) and (equals or name in host.environment()):
        container.env[name] = value if equals else host.text(name)


def _mount(source: str, target: str, container: Container, host: State) -> None:
    # A bare name is a volume, which has no path that we can know.
    if target.strip("/") and (has_hole(source) or "/" in source or source == "."):
        container.mounts[target.rstrip("/")] = host.path(source)

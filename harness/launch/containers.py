"""A container: the command inside, its variables, and where its paths are on this machine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from specparity.launch.commands import as_script_file, as_server, as_shell_script
from specparity.launch.files import read_named_file
from specparity.launch.state import State
from specparity.launch.unknowns import Place, first_hole, has_hole, is_only_unset, is_unknown

_SWITCH = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|quiet|replace"
    r"|no-healthcheck|oom-kill-disable|sig-proxy)"
)
_MODEL_CACHE = "/root/.cache/huggingface"
# By the image's name.
_ENTRYPOINTS = {r"vllm-(openai|cpu-release)": ["vllm", "serve"], r"llama\.cpp:server": ["llama-server"]}
# For any other image, by the flags that it is given.
_TELLING_FLAGS = {
    r"--model-path|--speculative-algo\w*": ["sglang", "serve"],
    r".*\.gguf|-hf|-ngl|--spec-type": ["llama-server"],
    r"--speculative[-_]config.*|-sc|--spec-method|--max[-_]model[-_]len.*": ["vllm", "serve"],
}


@dataclass
class Container:
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    #: The host's paths, by the container's.
    mounts: dict[str, str] = field(default_factory=dict)
    #: The container's paths of volumes, which have none that we can know.
    volumes: list[str] = field(default_factory=list)
    #: The text of files that the deployment itself holds, by their paths in the container.
    files: dict[str, str] = field(default_factory=dict)
    folder: str = ""
    doubt: str = ""
    notes: list[str] = field(default_factory=list)

    def on_host(self, text: str) -> str:
        """Rewrites mounted paths, also inside JSON and NAME=PATH."""
        if not self.mounts:
            return text
        return _any_path(list(self.mounts)).sub(lambda path: self.mounts[path[0]], text)

    def mount(self, source: str, target: str, host: State) -> None:
        if target.strip("/") and (has_hole(source) or "/" in source or source in (".", "..")):
            self.mounts[target.rstrip("/")] = host.path(source)
        elif target.strip("/"):
            self.volumes.append(target.rstrip("/"))

    def use_gpus(self, ids: str) -> None:
        """The container numbers its GPUs from 0, and this machine does not."""
        if not ids or has_hole(ids):
            return
        on_host = {str(number): id_ for number, id_ in enumerate(ids.split(","))}
        inside = self.env.get("CUDA_VISIBLE_DEVICES", ",".join(on_host)).split(",")
        self.env["CUDA_VISIBLE_DEVICES"] = ",".join(on_host.get(id_, id_) for id_ in inside)

    def set_command(self, image: str, entrypoint: list[str] | None, arguments: list[str]) -> None:
        """None stands for the image's own entrypoint."""
        self.command = [*(entrypoint or ()), *arguments]
        names_program = as_server(arguments) or as_shell_script(arguments) or as_script_file(arguments)
        if entrypoint is not None or names_program:
            return
        program = next((words for name, words in _ENTRYPOINTS.items() if re.search(name, image)), None)
        for flags, words in _TELLING_FLAGS.items():
            if not program and any(re.fullmatch(flags, word) for word in arguments):
                program = words
                self.notes.append(f"By its flags, the image was taken to run `{' '.join(words)}`.")
        if program:
            self.command = [*program, *arguments[arguments[:1] in (["serve"], ["--server"]) :]]

    def variables(self, host: State) -> dict[str, str]:
        """With HF_HOME, if the hub's cache is mounted from another place than the usual one."""
        cache = self.on_host(_MODEL_CACHE)
        is_moved = cache not in (_MODEL_CACHE, f"{host.text('HOME')}/.cache/huggingface")
        return ({"HF_HOME": _MODEL_CACHE} if is_moved and Path(cache).is_absolute() else {}) | self.env

    def notes_on(self, words: Sequence[str]) -> list[str]:
        """What differs when the server with these words runs outside its container."""
        notes = ["The container is not started: the engine on this machine is used, not the image's."]
        notes += [
            f"{path} is a volume, whose place on this machine is unknown. Put its files at that path, or "
            "name the models with --model and --spec."
            for path in self.volumes
            if any(_any_path([path]).search(self.on_host(word)) for word in words)
        ]
        return notes + self.notes


def _any_path(paths: Sequence[str]) -> re.Pattern[str]:
    alternatives = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    return re.compile(rf"(?<![^=\"',:])({alternatives})(?![^/\"',:])")


def read_container(words: list[str], host: State, place: Place) -> Container:
    """From the words after `docker run`."""
    container = Container()
    entrypoint, gpus = None, ""
    rest = [word for word in words if word]
    while rest and (rest[0].startswith("-") or is_only_unset(rest[0])):
        word = rest.pop(0)
        name, equals, value = word.partition("=")
        if re.match("-[evpw].", word) and not _SWITCH.fullmatch(word):
            name, value = word[:2], word[2:].removeprefix("=")
        elif rest and not (equals or _SWITCH.fullmatch(name) or is_only_unset(word)):
            value = rest.pop(0)
        if name == "--entrypoint":
            entrypoint = value.split()
        elif name == "--gpus" and "device=" in value:
            gpus = value.strip("\"'").partition("device=")[2]
        _apply_option(name, value, container, host, place)
    image, *command = rest or [""]
    container.set_command(image, entrypoint, command)
    container.use_gpus(gpus)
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
        container.mount(paths[1], paths[2], host)
    elif name == "--mount":
        fields = dict(item.partition("=")[::2] for item in value.split(","))
        target = fields.get("target") or fields.get("dst") or fields.get("destination", "")
        container.mount(fields.get("source") or fields.get("src", ""), target, host)
    elif name in ("-w", "--workdir"):
        container.folder = value
    elif name.startswith("--cpuset"):
        container.notes.append(f"{name} was dropped, so the servers are not pinned.")


def _set_variable(text: str, container: Container, host: State) -> None:
    name, equals, value = text.partition("=")
    if is_unknown(name):
        container.doubt += first_hole(name)
    elif name and not has_hole(name) and (equals or name in host.environment()):
        container.env[name] = value if equals else host.text(name)

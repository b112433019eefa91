"""Tells a server's command from all others, under whatever wraps it."""

import re
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from pathlib import PurePath

from specparity.launch.builtins import conda_environment
from specparity.launch.scanner import NAME
from specparity.launch.state import VIRTUAL_ENV, State
from specparity.launch.unknowns import has_hole, is_only_unset, printable

MENTIONS_SERVER = "vllm|llama.server|sglang"
# By what follows `python -m`, and by the program: the backend that runs the server.
_MODULES = {
    ("vllm.entrypoints.openai.api_server",): "openai",
    ("vllm.entrypoints.launchers.api_server.entry",): "openai",
    ("vllm.entrypoints.cli.main", "serve"): "openai",
    ("sglang.launch_server",): "sglang",
}
_PROGRAMS = {
    ("vllm", "serve"): "openai",
    ("sglang", "serve"): "sglang",
    ("llama-server",): "llama-cpp",
}
_SHELLS = ("bash", "sh", "zsh")
_PINNED = "so the servers are not pinned to its CPUs or memory nodes"
_HERE = "so the servers start on this machine"
_OWN_PYTHON = "so give --python if the engine is only in its environment"
# What changes without each one, if anything.
_WRAPPERS = {
    **dict.fromkeys(("exec", "nohup", "time", "env", "stdbuf", "setsid", "timeout", "command"), ""),
    **dict.fromkeys(("nice", "ionice", "chrt", "unbuffer", "tini", "dumb-init"), ""),
    **dict.fromkeys(("taskset", "numactl"), _PINNED),
    **dict.fromkeys(("srun", "mpirun"), _HERE),
    **dict.fromkeys(("uv", "uvx", "conda", "mamba", "micromamba", "poetry", "pixi", "pipenv"), _OWN_PYTHON),
    "sudo": "so the servers run as you",
    "nsys": "so the servers are not profiled",
}
_TAKE_TEXT = ("echo", "printf", "pkill", "pgrep", "grep", "killall")


@dataclass(frozen=True)
class ServerCommand:
    backend: str
    program: str
    words: tuple[str, ...]


def as_server(words: list[str]) -> ServerCommand | None:
    if not words or {"--help", "-h", "--version"} & set(words):
        return None
    program, *rest = words
    name = _base(program).removesuffix(".exe")
    # An unknown program is taken for a server, so that the error names the variable that it needs.
    if has_hole(program) and rest[:1] == ["serve"]:
        name = name if name == "sglang" else "vllm"
    elif re.fullmatch(r"python[0-9.]*", name) or (has_hole(program) and name != "llama-server"):
        return _python_server(program, rest)
    return _look_up(_PROGRAMS, program, [name, *rest])


def _look_up(table: dict[tuple[str, ...], str], program: str, words: list[str]) -> ServerCommand | None:
    for start, backend in table.items():
        if tuple(words[: len(start)]) == start:
            return ServerCommand(backend, program, tuple(words[len(start) :]))
    return None


def as_shell_script(words: list[str]) -> str | None:
    """The script of `bash -c SCRIPT`."""
    if words and _base(words[0]) in _SHELLS:
        for flag, script in pairwise(word for word in words[1:] if word != "--"):
            if re.fullmatch("-[a-z]*c[a-z]*", flag):
                return script
    return None


def as_script_file(words: list[str]) -> list[str] | None:
    """The file and the arguments of `bash FILE ...` or `FILE.sh ...`."""
    if words and _base(words[0]) in _SHELLS and not as_shell_script(words):
        return list(dropwhile(lambda word: word.startswith("-"), words[1:])) or None
    return words if words and words[0].endswith(".sh") else None


def as_container(words: list[str]) -> list[str] | None:
    """The words after `docker run`."""
    match words:
        case [tool, "run", *rest] | [tool, "container", "run", *rest]:
            return rest if _base(tool) in ("docker", "podman", "nerdctl", "nvidia-docker") else None
    return None


def unwrap(words: list[str], state: State, notes: list[str]) -> list[str]:
    """Drops the wrappers before a server, a shell or a container, and gives `state` their variables."""
    # Looking for the wrapped command spares us every wrapper's own grammar.
    for start, word in enumerate(words):
        rest = words[start:]
        if as_server(rest) or as_container(rest) or as_shell_script(rest) or as_script_file(rest):
            break
        if word in _TAKE_TEXT or not (start or _base(word) in _WRAPPERS or has_hole(word)):
            return words
    else:
        return words
    wrappers = [word for word in words[:start] if not is_only_unset(word)]
    if wrappers and _base(wrappers[0]) not in _WRAPPERS:
        # An unknown first word may be anything, so it becomes the program, which must be known.
        return [wrappers[0], *rest[1:]] if has_hole(wrappers[0]) else words
    _apply_wrappers(wrappers, state, notes)
    return rest


def _apply_wrappers(words: list[str], state: State, notes: list[str]) -> None:
    wrapper = ""
    for previous, word in pairwise(["", *words]):
        if wrapper in ("conda", "mamba", "micromamba") and previous in ("-n", "--name", "-p", "--prefix"):
            state.variables[VIRTUAL_ENV] = conda_environment(word, state)
        elif wrapper == "env" and previous in ("-u", "--unset"):
            state.exported.discard(word)
        elif wrapper == "env" and previous in ("-C", "--chdir"):
            state.variables["PWD"] = state.path(word)
        elif assignment := re.fullmatch(rf"(?s)({NAME})=(.*)", word):
            state.assign(assignment[1], assignment[2])
            state.exported.add(assignment[1])
        elif wrapper == "env" and word in ("-i", "--ignore-environment"):
            state.exported.clear()
        elif wrapper == "uv" and word == "run":
            state.variables.setdefault(VIRTUAL_ENV, state.path(".venv"))
        elif _base(word) in _WRAPPERS:
            wrapper = _base(word)
            notes += [f"`{wrapper}` was dropped, {_WRAPPERS[wrapper]}."] if _WRAPPERS[wrapper] else []


def _python_server(program: str, words: list[str]) -> ServerCommand | None:
    while words and re.fullmatch("-[uBsEIO]+|-[WX].*", words[0]):
        words = words[2:] if words[0] in ("-W", "-X") else words[1:]
    match words:
        case ["-m", *rest]:
            return _look_up(_MODULES, program, rest)
        case [script, "serve", *rest] if not has_hole(program):
            return _look_up(_PROGRAMS, program, [_base(script), "serve", *rest])
    return None


def _base(program: str) -> str:
    return PurePath(printable(program)).name

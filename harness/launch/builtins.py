"""The shell's own commands that change variables or the folder."""

import re
from pathlib import Path

from specparity.launch.arithmetic import calculate
from specparity.launch.scanner import NAME
from specparity.launch.state import ARGUMENTS, DOUBT, VIRTUAL_ENV, State, Status
from specparity.launch.unknowns import Place, first_hole, is_unknown, unknown

_FOLDER_STACK = "<folder stack>"


def apply_builtin(words: list[str], stdin: str | None, state: State, place: Place) -> Status | None:
    """None if the command is not one of these."""
    match words:
        case ["cd" | "pushd" | "popd", *_]:
            _change_folder(words, state)
        case ["unset", *names]:
            for name in names:
                state.variables.pop(name, None)
                state.exported.discard(name)
        case ["set", *rest]:
            _set(rest, state)
        case ["shift", *count] if re.fullmatch("[0-9]{0,3}", "".join(count)):
            state.variables[ARGUMENTS] = state.items(ARGUMENTS)[int("".join(count) or 1) :]
        case ["getopts", *_] if not state.items(ARGUMENTS):
            return False
        case ["read" | "mapfile" | "readarray" | "getopts" | "let", *_] | ["printf", "-v", *_]:
            return _read(words, stdin, state, place)
        case ["conda" | "mamba" | "micromamba", "activate", name] | ["source", "activate", name]:
            state.variables[VIRTUAL_ENV] = conda_environment(name, state)
        case ["true" | ":" | "false", *_]:
            return words[0] != "false"
        case _:
            return None
    return True


def conda_environment(name: str, state: State) -> str:
    if "/" in name:
        return state.path(name)
    conda = state.text("CONDA_EXE")
    root = Path(conda).parent.parent if conda else Path(state.text("MAMBA_ROOT_PREFIX") or "/opt/conda")
    return str(root if name == "base" else root / "envs" / name)


def declare(words: list[str], names: list[str], state: State, place: Place) -> None:
    """The rest of `export` and its like, after the assignments to `names` that were written out."""
    flags = "".join(word for word in words[1:] if word.startswith("-"))
    for word in words[1:]:
        if match := re.fullmatch(rf"(?s)({NAME})(=.*)?", word):
            names = [*names, match[1]]
            if match[2]:
                state.assign(match[1], match[2][1:])
        elif is_unknown(word):
            state.append(DOUBT, first_hole(word))
    if words[0] != "export" and set(flags) & set("ilnu"):
        for name in names:
            text = state.text(name)
            hole = unknown(place, f"specparity does not read `{words[0]} {flags}`.")
            state.assign(name, calculate(text or "0", state, place) if "i" in flags else hole)
    if words[0] == "export" and "n" in flags:
        state.exported.difference_update(names)
    elif words[0] == "export" or "x" in flags:
        state.exported.update(names)


def _change_folder(words: list[str], state: State) -> None:
    stack = state.items(_FOLDER_STACK)
    target = next((word for word in words[1:] if word not in ("--", "-P", "-L")), state.text("HOME"))
    if words[0] == "pushd":
        state.variables[_FOLDER_STACK] = (*stack, state.text("PWD"))
    elif words[0] == "popd":
        target, state.variables[_FOLDER_STACK] = "".join(stack[-1:]), stack[:-1]
    elif target == "-":
        target = state.text("OLDPWD")
    state.variables["OLDPWD"] = state.text("PWD")
    state.variables["PWD"] = state.path(target)


def _set(words: list[str], state: State) -> None:
    for index, word in enumerate(words):
        if word == "--":
            state.variables[ARGUMENTS] = tuple(words[index + 1 :])
            return
        if word == "allexport":
            state.export_all = words[index - 1].startswith("-")
        elif re.fullmatch(r"[-+]\w*a\w*", word):
            state.export_all = word.startswith("-")


def _read(words: list[str], stdin: str | None, state: State, place: Place) -> Status:
    hole = unknown(place, f"The value comes from `{words[0]}`.")
    match words:
        case ["read", "-r", "-d", "", name] | ["read", "-rd", "", name] | ["read", "-d", "", "-r", name] if (
            stdin
        ):
            state.assign(name, stdin.strip())
            return False  # The delimiter never comes.
        case ["read", "-d", "", name] if stdin and "\\" not in stdin:
            state.assign(name, stdin.strip())
            return False
    for word in words[1:]:
        if match := re.match(rf"({NAME})($|[-+*/]?=|\+\+|--)", word):
            state.assign(match[1], hole)
    return hole

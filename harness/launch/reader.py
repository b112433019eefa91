"""From a script's text to what specparity needs in order to launch its server."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specparity.cases.files.text import read_text
from specparity.cases.limits import LAUNCH_FILE
from specparity.launch import arguments, environment
from specparity.launch.config_file import inline_config
from specparity.launch.options import group_options
from specparity.launch.pasted import script_text
from specparity.launch.shell import Launch, Shell
from specparity.launch.speculation import speculative_config
from specparity.launch.state import DOUBT, State
from specparity.launch.unknowns import Place, is_only_unset, known, printable

_PASS_THE_COMMAND = "or pass the vllm command itself."


@dataclass(frozen=True, kw_only=True)
class LaunchScript:
    model: str
    # For `vllm serve MODEL ...`, without speculation, the dtype and the options that specparity sets.
    arguments: tuple[str, ...]
    dtype: str | None
    speculative_config: Mapping[str, Any] | None
    env: Mapping[str, str]
    # Absolute: where relative paths are meant.
    folder: str
    # The interpreter that the script implies, if it exists here.
    python: str | None
    # What was dropped or assumed, a sentence each.
    notes: tuple[str, ...]


def read_launch(source: str, environ: Mapping[str, str]) -> LaunchScript:
    """Reads the script at the path `source`, or `source` itself if it is a command. Nothing is run.

    `environ` supplies the variables that the script uses and does not set.
    """
    state = State.starting_with(environ, str(Path.cwd()))
    # A command is never echoed as a missing file's name, since it may hold a key.
    if not os.path.lexists(source) and re.search(r"(?is)\s-|vllm.*\s|\n", source.strip()):
        file, text = "--launch", source
        state.variables["0"] = "bash"
    else:
        file, text = source, read_text(source, LAUNCH_FILE)
        state.variables["0"] = state.variables["BASH_SOURCE"] = Path(source).absolute().as_posix()
    shell = Shell(state, Place(file, 1))
    try:
        shell.follow(script_text(text, file))
        return _only_server(shell, file, environ)
    except RecursionError:
        raise shell.place.error(f"The script nests too deeply. Simplify it, {_PASS_THE_COMMAND}") from None


def _only_server(shell: Shell, file: str, environ: Mapping[str, str]) -> LaunchScript:
    if not shell.launches:
        if shell.exited_at:
            raise shell.exited_at.error(
                "With no arguments, the script ends here before any vllm command. Set what it checks for, "
                + _PASS_THE_COMMAND
            )
        known(shell.unknown_command)
        raise Place(file, 1).error(
            f"The script reaches no `vllm serve` command. Name the script that does, {_PASS_THE_COMMAND}"
        )
    first, *others = shell.launches
    script = _describe(first, environ)
    for other in others:
        if vars(_describe(other, environ)) | {"notes": script.notes} != vars(script):
            if branch := first.branch or other.branch:
                raise branch.error(
                    "Which vllm command starts depends on a condition that only running the script would "
                    f"settle. Keep one branch, {_PASS_THE_COMMAND}"
                )
            raise other.place.error(
                f"This is a second vllm command, after that at {first.place}. Keep one, {_PASS_THE_COMMAND}"
            )
    return script


def _describe(launch: Launch, environ: Mapping[str, str]) -> LaunchScript:
    known(launch.state.text(DOUBT))
    notes, place = list(launch.notes), launch.place
    on_host = launch.container.on_host if launch.container else str
    options = group_options([on_host(word) for word in launch.server.words], place)
    positional, options = arguments.separate_model(options)
    options = inline_config(options, launch.state, on_host, notes)
    arguments.require_one_node(options, place)
    if positional is None and not any(option.name == "--model" for option in options):
        known("".join(launch.server.words[:1]))
    kept = {word for option in options for word in option.words}
    if any(is_only_unset(word) and word not in kept for word in launch.server.words):
        notes.append("Variables in the command that are not set were taken as empty.")
    api_keys = [value for option in options if option.name == "--api-key" for value in option.values]
    return LaunchScript(
        model=arguments.model_name(positional, options, place),
        arguments=arguments.passed_through(options, notes),
        dtype=arguments.last_value(options, "--dtype"),
        speculative_config=speculative_config(options, notes),
        env=environment.exported_variables(launch, environ, api_keys, notes),
        folder=environment.working_folder(launch, notes),
        python=environment.interpreter(launch, environ, notes),
        notes=tuple(dict.fromkeys(map(printable, notes))),
    )

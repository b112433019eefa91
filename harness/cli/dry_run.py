"""`specparity run --launch FILE --dry-run`: both sides' commands, with neither the engine nor the model."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.text import Text

from specparity.backends import Setup, Spec, UsageError
from specparity.backends.http.flags import as_flags
from specparity.backends.llama_cpp import settings as llama_settings
from specparity.backends.llama_cpp.model_file import ModelFile
from specparity.backends.llama_cpp.program import NAME, PATH_OPTION
from specparity.backends.llama_cpp.speculation import speculation_options
from specparity.backends.openai.bodies import serve_arguments, speculation_flags
from specparity.backends.redaction import HIDDEN, Redactor, is_secret, named_arguments, shown_variables
from specparity.backends.sglang import settings as sglang_settings
from specparity.backends.vllm.speculation import speculative_config
from specparity.cli.output import CommandOutput
from specparity.config import config_from_options
from specparity.reporting.escaping import one_line
from specparity.reporting.report import SCHEMA
from specparity.runner.rerun import quote


def _vllm(setup: Setup, spec: Spec | None) -> list[str]:
    return [
        "vllm",
        "serve",
        *serve_arguments(setup),
        *speculation_flags(speculative_config(spec) if spec else None),
    ]


def _llama_server(setup: Setup, spec: Spec | None) -> list[str]:
    with contextlib.suppress(UsageError):
        defaults = llama_settings.model_defaults(setup, ModelFile(setup.model))
        setup = replace(setup, options={**defaults, **setup.options})
    options = {"model": setup.model, **llama_settings.engine_options(setup)}
    if spec:
        options |= speculation_options(spec) | ({"spec_draft_model": spec.model} if spec.model else {})
    return [str(setup.options.get(PATH_OPTION, NAME)), *as_flags(options)]


def _sglang(setup: Setup, spec: Spec | None) -> list[str]:
    arguments = sglang_settings.engine_arguments(setup, version="1", variables=setup.env)
    arguments |= sglang_settings.speculation_arguments(spec) if spec else {}
    return ["sglang", "serve", *sglang_settings.as_command(setup, arguments)]


#: By backend: a side's command, and what a real start adds to it.
_COMMANDS: dict[str, tuple[Callable[[Setup, Spec | None], list[str]], str]] = {
    "openai": (_vllm, "Each server also gets a free port of 127.0.0.1 and a random API key."),
    "llama-cpp": (
        _llama_server,
        "Each server also gets a free port of 127.0.0.1 and a random API key. A context size and cache types "
        "that are not given are chosen for the model.",
    ),
    "sglang": (_sglang, "Each server also gets a free port of 127.0.0.1 and a random API key."),
}


def dry_run(values: Mapping[str, Any], output: CommandOutput) -> int:
    if values["launch"] is None:
        raise UsageError("--dry-run prints the commands that --launch would start. Give --launch FILE.")
    if values["more_models"]:
        raise UsageError("--dry-run shows one model's commands. Give --model once.")
    config = config_from_options(values)
    setup = config.setup
    command_of, added = _COMMANDS[setup.backend]
    redactor = Redactor()
    redactor.learn(setup.env)
    plain = _shown(command_of(setup, None), redactor)
    commands = {label: _shown(command_of(setup, spec), redactor) for label, spec in config.specs.items()}
    env = shown_variables(setup.env)
    notes = [*map(redactor.known, config.notes), added]
    shared = {
        "Variables": " ".join(
            f"{name}={value if value == HIDDEN else quote(value)}" for name, value in env.items()
        ),
        "Unset": " ".join(setup.unset_env),
        "Folder": "" if setup.serve_folder == str(Path.cwd()) else setup.serve_folder,
        "Python": setup.python,
    }
    lines = [Text(one_line(f"{config.read_as} Nothing was started.")), Text()]
    for heading, command in [("Plain", plain), *(("Speculative", command) for command in commands.values())]:
        lines += [Text(heading, "bold"), Text(f"  {' '.join(map(quote, command))}")]
    if any(shared.values()):
        lines.append(Text("Both sides", "bold"))
        lines += [Text(f"  {name}: {one_line(value)}") for name, value in shared.items() if value]
    lines += [Text(), *(Text(one_line(note), "yellow") for note in notes)]
    document = {
        "schema": SCHEMA,
        "backend": setup.backend,
        "plain": {"command": plain, "env": env},
        "speculative": {"command": next(iter(commands.values())), "env": env},
        "notes": [config.read_as, *notes],
        "specs": {redactor.known(label): command for label, command in commands.items()},
        "unset": list(setup.unset_env),
        "folder": setup.serve_folder,
        "python": setup.python,
    }
    output.present(Text("\n").join(lines), document)
    return 0


def _shown(command: list[str], redactor: Redactor) -> list[str]:
    """The output is made to be pasted into an issue."""
    words = list(command)
    for places, (flag, values) in named_arguments(command).items():
        for place, value in zip(places, values, strict=True):
            if is_secret(flag, value):
                words[place] = f"{flag}={HIDDEN}" if place == places[0] else HIDDEN
    return list(map(redactor.known, words))

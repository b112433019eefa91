"""From a file or a command to the one server that it starts."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from specparity.backends import UsageError
from specparity.cases.files.text import read_text
from specparity.cases.limits import LAUNCH_FILE
from specparity.launch import environment
from specparity.launch.commands import MENTIONS_SERVER
from specparity.launch.engines import ENGINES
from specparity.launch.formats import read_services
from specparity.launch.formats.service import LaunchFile, Service
from specparity.launch.pasted import script_text
from specparity.launch.script import LaunchScript
from specparity.launch.shell import Launch, Shell
from specparity.launch.state import DOUBT, State
from specparity.launch.unknowns import Place, known, printable

_PASS_THE_COMMAND = "or pass the server's command itself."


def read_launch(source: str, environ: Mapping[str, str]) -> LaunchScript:
    """Reads the file at the path `source`, or `source` itself if it is a command. Nothing is run.

    FILE#NAME picks a service. `environ` supplies the variables that the file uses and does not set.
    """
    state = State.starting_with(environ, str(Path.cwd()))
    path, _, wanted = source.rpartition("#")
    if os.path.lexists(source) or not os.path.lexists(path):
        path, wanted = source, ""
    # A command is never echoed as a missing file's name, since it may hold a key.
    if not os.path.lexists(path) and re.search(rf"(?is)\s-|({MENTIONS_SERVER}).*\s|\n", path.strip()):
        name, text = "--launch", path
        state.variables["0"] = "bash"
    else:
        name, text = path, read_text(path, LAUNCH_FILE)
        state.variables["0"] = state.variables["BASH_SOURCE"] = Path(path).absolute().as_posix()
    try:
        kind, services = read_services(LaunchFile(name, script_text(text, name), state))
        service, script = _chosen(_named(services, wanted, name), name, kind, environ)
    except RecursionError:
        raise Place(name, 1).error(f"The script nests too deeply. Simplify it, {_PASS_THE_COMMAND}") from None
    starts = f"{service.name} starts" if service.name else "it starts"
    return replace(script, read_as=f"Read {name} as {kind}: {starts} {ENGINES[script.backend].name}.")


def _named(services: Sequence[Service], wanted: str, file: str) -> Sequence[Service]:
    found = [service for service in services if wanted in ("", service.name)]
    if wanted and not found:
        names = ", ".join(service.name for service in services if service.name)
        way_out = f"It has {names}." if names else f"Leave out #{wanted}."
        raise UsageError(f"{file} has no service or container called {wanted}. {way_out}")
    return found


def _chosen(
    services: Sequence[Service], file: str, kind: str, environ: Mapping[str, str]
) -> tuple[Service, LaunchScript]:
    """The only server, or the only one that speculates."""
    shells = [Shell(service.state, service.place, service.notes) for service in services]
    servers = []
    for service, shell in zip(services, shells, strict=True):
        shell.follow(service.command)
        if shell.launches:
            servers.append((service, _only_server(shell.launches, environ)))
    if not servers:
        raise _no_server(shells, file, kind)
    servers = [server for server in servers if server[1].speculative_config is not None] or servers
    if any(script != servers[0][1] for _, script in servers):
        names = [service.name for service, _ in servers]
        raise UsageError(
            f"{file} starts several servers: {', '.join(names)}. Name one: --launch '{file}#{names[0]}'."
        )
    return servers[0]


def _no_server(shells: Sequence[Shell], file: str, kind: str) -> UsageError:
    for shell in shells:
        if shell.exited_at:
            return shell.exited_at.error(
                "With no arguments, the script ends here before it starts a server. Set what it checks for, "
                + _PASS_THE_COMMAND
            )
        known(shell.unknown_command)
    return Place(file, 1).error(
        f"Read as {kind}, it reaches no `vllm serve`, `llama-server` or SGLang server command. Name the file "
        "that has one, or pass the command itself. To test a server that already runs, give --spec-url."
    )


def _only_server(launches: Sequence[Launch], environ: Mapping[str, str]) -> LaunchScript:
    first, *others = launches
    script = _describe(first, environ)
    for other in others:
        if _describe(other, environ) != script:
            if branch := first.branch or other.branch:
                raise branch.error(
                    "Which server starts depends on a condition that only running the script would settle. "
                    f"Keep one branch, {_PASS_THE_COMMAND}"
                )
            raise other.place.error(
                f"This starts a second server, after the one at {first.place}. Keep one, {_PASS_THE_COMMAND}"
            )
    return script


def _describe(launch: Launch, environ: Mapping[str, str]) -> LaunchScript:
    known(launch.state.text(DOUBT))
    notes = list(launch.notes)
    script = ENGINES[launch.server.backend].describe(launch, environ, notes)
    if launch.container:
        notes += launch.container.notes_on(launch.server.words)
    return replace(
        script,
        unset=environment.unset_variables(launch, environ),
        folder=environment.working_folder(launch, notes),
        notes=tuple(dict.fromkeys(map(printable, notes))),
    )

"""Follows a script as a shell would, running nothing, and collects the servers that it would start."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePath

from specparity.backends import UsageError
from specparity.cases.limits import MOST_SHELL_STEPS
from specparity.launch import syntax
from specparity.launch.builtins import apply_builtin, declare
from specparity.launch.commands import (
    MENTIONS_SERVER,
    ServerCommand,
    as_container,
    as_script_file,
    as_server,
    as_shell_script,
    unwrap,
)
from specparity.launch.conditions import decide
from specparity.launch.containers import Container, read_container
from specparity.launch.expansion import Expander
from specparity.launch.files import read_named_file
from specparity.launch.parser import DECLARATIONS, parse
from specparity.launch.state import ARGUMENTS, DOUBT, OUTPUT, VIRTUAL_ENV, State, Status, Value, merge, negate
from specparity.launch.syntax import Node, bare_text
from specparity.launch.unknowns import (
    Place,
    blank_unset,
    first_hole,
    has_hole,
    is_unknown,
    printable,
    unknown,
)
from specparity.launch.utilities import output_of

_FILE_MAKERS = ("mkdir", "touch", "cp", "mv", "ln", "tee")
_CONDA = ("conda", "mamba", "micromamba")


@dataclass(frozen=True)
class Launch:
    server: ServerCommand
    state: State
    container: Container | None
    notes: tuple[str, ...]
    place: Place
    # The undecided branch or loop that it stands in.
    branch: Place | None

    def on_host(self, text: str) -> str:
        return self.container.on_host(text) if self.container else text


@dataclass
class _Call:
    """A function or sourced file that is being followed."""

    shadowed: dict[str, Value | None]
    early_returns: list[tuple[State, str]]


class _Return(Exception):  # noqa: N818 (control flow, not an error)
    pass


class _Exit(Exception):  # noqa: N818
    pass


class _Replaced(_Exit):
    """By `exec`."""


class Shell:
    def __init__(self, state: State, start: Place, notes: Sequence[str]) -> None:
        self.launches: list[Launch] = []
        self.notes = list(notes)
        self.exited_at: Place | None = None
        self.unknown_command = ""
        self.place = start
        self._state = state
        self._calls = [_Call({}, [])]
        self._container: Container | None = None
        self._branch: Place | None = None
        self._status: Status = True
        self._steps = 0
        self._other_scripts: list[Callable[[], None]] = []

    def follow(self, command: str | list[str] | Container) -> None:
        """A script's text, a command's words, or a container."""
        try:
            if isinstance(command, Container):
                self._enter_container(command, self._state, [])
            elif isinstance(command, list):
                self._run(self._literal(command))
            else:
                self._run(parse(command, self.place, self.notes))
        except _Replaced:
            pass
        except (_Exit, _Return):
            self.exited_at = self.place
        # Beside a server's command, other scripts only prepare or clean up, and are left unread.
        while self._other_scripts and not self.launches:
            self._other_scripts.pop()()

    @property
    def _expand(self) -> Expander:
        return Expander(self._state, self._substitute, self.place)

    def _run(self, node: Node | None) -> Status:
        self._steps += 1
        if self._steps > MOST_SHELL_STEPS:
            raise self.place.error(
                f"The script is too long to follow: the limit is {MOST_SHELL_STEPS:,} steps. "
                "Pass the server's command itself."
            )
        if node is not None:
            self._status = self._visit(node)
        return self._status

    def _visit(self, node: Node) -> Status:  # noqa: C901 (one line for each kind of node)
        match node:
            case syntax.Command():
                return self._command(node)
            case syntax.Test(words):
                return self._test(words)
            case syntax.Arithmetic():
                value = self._expand.text((node,))
                return value if has_hole(value) else value != "0"
            case syntax.Block(body):
                return [True, *map(self._run, body)][-1]
            case syntax.Subshell(body):
                self._state.append(OUTPUT, self._output(body))
                return self._status
            case syntax.Redirected(inner, redirects):
                return self._redirected(redirects, lambda _: self._run(inner))
            case syntax.Pipeline(stages):
                self._state.append(OUTPUT, [self._output(stage) for stage in stages][-1])
                return self._status
            case syntax.Not(body):
                return negate(self._run(body))
            case syntax.If():
                return self._if(node)
            case syntax.CaseStatement():
                return self._case(node)
            case syntax.While() | syntax.For():
                return self._loop(node)
            case syntax.Function(name, body):
                self._state.functions[name] = body
                return True

    def _output(self, node: Node, state: State | None = None) -> str:
        """Follows the node in a subshell."""
        outer, calls = self._state, self._calls
        self._state, self._calls = state or outer.copy(), [_Call({}, [])]
        self._state.variables[OUTPUT] = ""
        try:
            self._call(node)
        except _Exit:
            self._status = unknown(self.place, "A subshell exits here.")
        inner, self._state, self._calls = self._state, outer, calls
        outer.keep_files_of(inner)
        return inner.text(OUTPUT)

    def _substitute(self, substitution: syntax.Substitution) -> str:
        place = self.place
        output = self._output(substitution.body).rstrip("\n")
        self.place = place
        return output

    def _test(self, words: list[syntax.Word]) -> Status:
        texts = [
            self._expand.pattern(word) if bare_text(before) in ("=", "==", "!=") else self._expand.text(word)
            for before, word in zip([(), *words], words, strict=False)
        ]
        return decide(texts, self._state, patterns=True)

    def _if(self, node: syntax.If) -> Status:
        status = self._run(node.condition)
        if isinstance(status, bool):
            return self._run(node.then if status else node.otherwise)
        return self._any_of([node.then, node.otherwise], node.place, "a condition")

    def _case(self, node: syntax.CaseStatement) -> Status:
        subject = blank_unset(self._expand.text(node.subject))
        possible: list[Node] = []
        for words, body in node.arms:
            patterns = [blank_unset(self._expand.pattern(word)) for word in words]
            if "*" not in patterns and has_hole(subject + "".join(patterns)):
                possible.append(body)
            elif any(fnmatchcase(subject, pattern) for pattern in patterns):
                break
        else:
            body = syntax.Block([])
        return self._any_of([*possible, body], node.place, "a case") if possible else self._run(body)

    def _loop(self, node: syntax.While | syntax.For) -> Status:
        if isinstance(node, syntax.While):
            if self._run(node.condition) is False:
                return True
        elif self._expand.fields(node.items):
            self._state.assign(node.variable, unknown(node.place, f"${node.variable} is a loop's variable."))
        else:
            return True
        # The second pass sees as unknown whatever the first one changed.
        self._any_of([node.body, None], node.place, "a loop")
        return self._any_of([node.body, None], node.place, "a loop")

    def _any_of(self, branches: Sequence[Node | None], place: Place, what: str) -> Status:
        """Follows every branch, and keeps what they agree on. One that exits leads to no later command."""
        hole = unknown(place, f"The command depends on {what} that only running the script would settle.")
        before, outer_branch = self._state, self._branch
        ends = []
        stop: type[Exception] = _Exit
        self._branch = place
        for branch in branches:
            self._state = before.copy()
            try:
                self._run(branch)
                ends.append(self._state)
            except _Return:
                self._calls[-1].early_returns.append((self._state, hole))
                stop = _Return
            except _Exit:
                pass
        self._branch = outer_branch
        if not ends:
            self._status = hole
            raise stop
        self._state = merge(ends, hole)
        return hole

    def _call(self, body: Node, *, has_locals: bool = True) -> Status:
        call = _Call({}, [])
        self._calls.append(call)
        try:
            self._run(body)
        except _Return:
            pass
        finally:
            self._calls.pop()
        for state, hole in call.early_returns:
            self._state, self._status = merge([self._state, state], hole), hole
        if has_locals:
            self._restore(call.shadowed)
        return self._status

    def _restore(self, values: dict[str, Value | None]) -> None:
        for name, value in values.items():
            if value is None:
                self._state.variables.pop(name, None)
                self._state.exported.discard(name)
            else:
                self._state.variables[name] = value

    def _command(self, command: syntax.Command) -> Status:
        self.place = command.place
        self._status, previous = True, self._status
        words = self._expand.fields(command.words)
        names = [assignment.name for assignment in command.assignments]
        if words and words[0] in DECLARATIONS:
            self._declare(words, command.assignments)
            return True
        before = {name: self._state.variables.get(name) for name in names}
        self._assign(command.assignments)
        if not words:
            return self._status
        newly_exported = set(names) - self._state.exported
        self._state.exported |= newly_exported
        self._status = previous
        status = self._redirected(command.redirects, partial(self._dispatch, words))
        self._restore(before)
        self._state.exported -= newly_exported
        return status

    def _declare(self, words: list[str], assignments: list[syntax.Assignment]) -> None:
        names = [assignment.name for assignment in assignments]
        if words[0] in ("local", "declare", "typeset") and not any(re.match("-.*g", word) for word in words):
            for name in names + words[1:]:
                self._calls[-1].shadowed.setdefault(name, self._state.variables.get(name))
        if words[0] == "local":
            self._restore(dict.fromkeys(word for word in words[1:] if word.isidentifier()))
        self._assign(assignments)
        declare(words, names, self._state, self.place)

    def _assign(self, assignments: list[syntax.Assignment]) -> None:
        for assignment in assignments:
            old = self._state.items(assignment.name) if assignment.append else ()
            if isinstance(assignment.value, list):
                self._state.assign(assignment.name, (*old, *self._expand.fields(assignment.value)))
            else:
                text = "".join(old[:1]) + self._expand.text(assignment.value)
                self._state.assign(assignment.name, (text, *old[1:]) if old[1:] else text)

    def _redirected(self, redirects: list[syntax.Redirect], run: Callable[[str | None], Status]) -> Status:
        targets = {redirect.operator: self._expand.text(redirect.target) for redirect in redirects}
        stdin = next((text for operator, text in targets.items() if operator.startswith("<<")), None)
        operator = next((o for o in targets if re.fullmatch(r"[1&]?>[>&|]?", o)), None)
        if operator is None:
            return run(stdin)
        printed, self._state.variables[OUTPUT] = self._state.text(OUTPUT), ""
        status = run(stdin)
        file = targets[operator]
        kept = self._state.written(file) if operator.endswith(">>") else ""
        if kept is None:
            kept = unknown(self.place, "The script adds to a file that the command reads.")
        self._state.write(file, kept + self._state.text(OUTPUT))
        self._state.variables[OUTPUT] = printed
        return status

    def _dispatch(self, words: list[str], stdin: str | None) -> Status:
        name, *arguments = words
        if name in self._state.functions:
            return self._call_with(self._state.functions[name], {ARGUMENTS: tuple(arguments)})
        if (status := apply_builtin(words, stdin, self._state, self.place)) is not None:
            return status
        match words:
            case ["source" | ".", file, *_]:
                return self._source(self._container.on_host(file) if self._container else file)
            case ["eval", *_]:
                return self._eval(" ".join(arguments))
            case ["test", *rest] | ["[", *rest, "]"]:
                return decide(rest, self._state, patterns=False)
            case ["exit", *_]:
                raise _Exit
            case ["return", *code]:
                self._status = (first_hole(code[0]) or code[0] == "0") if code else self._status
                raise _Return
        if (output := output_of(words, stdin, self._state)) is not None:
            self._state.append(OUTPUT, output)
            return True
        status = self._external(words)
        if name == "exec" and arguments:
            raise _Replaced
        return status

    def _call_with(self, body: Node, variables: dict[str, Value], *, has_locals: bool = True) -> Status:
        before = {name: self._state.variables.get(name) for name in variables}
        self._state.variables.update(variables)
        status = self._call(body, has_locals=has_locals)
        self._restore(before)
        return status

    def _source(self, file: str) -> Status:
        path = self._state.path(file)
        # Activation scripts are long and ask the system many things, but all they mean is an interpreter.
        if file.endswith("/activate"):
            self._state.variables[VIRTUAL_ENV] = self._state.path(f"{file}/../..")
        elif not any(file.endswith(f"profile.d/{conda}.sh") for conda in _CONDA):
            text = read_named_file(file, self._state, self.place)
            if is_unknown(text):
                self._state.append(DOUBT, first_hole(text))
            else:
                script = parse(text, Place(path, 1), self.notes)
                return self._call_with(script, {"BASH_SOURCE": path}, has_locals=False)
        return True

    def _eval(self, text: str) -> Status:
        if not is_unknown(text):
            return self._run(parse(text, self.place, self.notes))
        if not any(text == _not_run(self.place, conda) for conda in _CONDA):
            self._state.append(DOUBT, first_hole(text))
            self.unknown_command = self.unknown_command or first_hole(text)
        return text

    def _external(self, words: list[str]) -> Status:
        place, state = self.place, self._state.copy()
        notes: list[str] = []
        words = unwrap(words, state, notes)
        if server := as_server(words):
            notes = [*self.notes, *notes]
            self.launches.append(Launch(server, state, self._container, tuple(notes), place, self._branch))
        elif script := as_shell_script(words):
            self._follow_text(script, place, state, notes, words[words.index(script) + 2 :])
        elif rest := as_container(words):
            self._enter_container(read_container(rest, state, place), state, notes)
        elif script_file := as_script_file(words):
            self._other_scripts.append(partial(self._follow_file, script_file, state, self._container, place))
        elif has_hole(words[0]):
            self.unknown_command = self.unknown_command or words[0]
        hole = _not_run(place, words[0])
        if words[0] in _FILE_MAKERS or (words[0] == "sed" and any(word.startswith("-i") for word in words)):
            self._state.write(words[-1], hole)
        self._state.append(OUTPUT, hole)
        return words[0] == "mkdir" or hole

    def _follow_file(self, words: list[str], state: State, container: Container | None, place: Place) -> None:
        name = container.on_host(words[0]) if container else words[0]
        text = read_named_file(name, state, place)
        if is_unknown(text):
            self.unknown_command = self.unknown_command or first_hole(text)
            return
        self._container = container
        state.variables["0"] = state.variables["BASH_SOURCE"] = state.path(name)
        self._follow_text(text, Place(name, 1), state, [], words[1:])

    def _follow_text(self, text: str, start: Place, state: State, notes: list[str], given: list[str]) -> None:
        try:
            script = parse(text, start, self.notes)
        except UsageError:
            # A health check or another service may be in any shell's syntax.
            if re.search(MENTIONS_SERVER, text):
                raise
            return
        state.variables[ARGUMENTS] = tuple(given)
        self._follow_inside(script, state, notes)

    def _follow_inside(self, script: Node, state: State, notes: list[str]) -> None:
        outer_notes, self.notes = self.notes, [*self.notes, *notes]
        self._output(script, state)
        self.notes = outer_notes

    def _enter_container(self, container: Container, host: State, notes: list[str]) -> None:
        folder, variables = container.on_host(container.folder), container.variables(host)
        state = State.starting_with(variables, host.text("PWD") if folder == container.folder else folder)
        state.assigned.update(variables)
        state.keep_files_of(host)
        for path, text in container.files.items():
            state.write(path, text)
        state.append(DOUBT, host.text(DOUBT) + container.doubt)
        outer, self._container = self._container, container
        self._follow_inside(self._literal(container.command), state, notes)
        self._container = outer

    def _literal(self, words: list[str]) -> Node:
        return syntax.Command([], [(syntax.Literal(word, True),) for word in words], [], self.place)


def _not_run(place: Place, program: str) -> str:
    name = PurePath(printable(program)).name
    return unknown(place, f"The command depends on the result of `{name}`, and specparity runs nothing.")

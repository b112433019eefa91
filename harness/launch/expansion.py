"""Turns words into strings: variables, substitutions, `~`, word splitting and wildcards."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from specparity.cases.limits import LONGEST_SHELL_VALUE
from specparity.launch.arithmetic import calculate
from specparity.launch.state import ARGUMENTS, State, is_filled
from specparity.launch.syntax import Arithmetic, Literal, Parameter, Substitution, Word, bare_text
from specparity.launch.unknowns import Place, blank_unset, first_hole, has_hole, is_unknown, unknown, unset

_TILDE = re.compile(r"(\w+=|)~(?=/|$)")
_SET_BY_THE_SHELL = re.compile(r"[?$!_]|S?RANDOM|SECONDS|E?UID|PPID|HOSTNAME|OSTYPE|LINENO|BASH(PID|_\w+)")


@dataclass(frozen=True)
class _Piece:
    text: str
    quoted: bool
    splits: bool = False


# Stands between the items of "${array[@]}".
_GAP = _Piece(" ", quoted=False, splits=True)


@dataclass(frozen=True)
class Expander:
    state: State
    substitute: Callable[[Substitution], str]
    place: Place

    def text(self, word: Word) -> str:
        return "".join(piece.text for piece in self._pieces(word))

    def pattern(self, word: Word) -> str:
        """For fnmatch: quoted wildcards match themselves."""
        return "".join(glob.escape(p.text) if p.quoted else p.text for p in self._pieces(word))

    def fields(self, words: Sequence[Word]) -> list[str]:
        fields = [field for word in words for pieces in self._split(word) for field in self._match(pieces)]
        self._check_length(sum(len(field) + 1 for field in fields))
        return fields

    def _split(self, word: Word) -> list[list[_Piece]]:
        fields: list[list[_Piece]] = [[]]
        separators = self.state.text("IFS") if "IFS" in self.state.variables else " \t\n"
        for piece in self._pieces(word):
            chunks = [piece.text]
            if piece is _GAP:
                chunks = ["", ""]
            elif piece.splits and re.search(r"[\0\w]", separators):
                # Such separators would cut through a hole.
                chunks = [unknown(self.place, "IFS holds letters or digits, or is unknown.")]
            elif piece.splits and separators:
                chunks = re.split(f"[{re.escape(separators)}]", piece.text)
            for index, chunk in enumerate(chunks):
                if index:
                    fields.append([])
                if chunk or piece.quoted:
                    fields[-1].append(_Piece(chunk, piece.quoted, piece.splits))
        return [field for field in fields if field]

    def _match(self, pieces: list[_Piece]) -> list[str]:
        text = "".join(piece.text for piece in pieces)
        written = "".join("_" if piece.quoted or piece.splits else piece.text for piece in pieces)
        if re.search(r"\{[^{}]*(,|\.\.)[^{}]*\}", written):
            cause = "The shell would split this word at its unquoted braces."
            return [unknown(self.place, cause, "Write each word out, or put JSON in single quotes.")]
        if "/" in text and not has_hole(text) and any("*" in p.text and not p.quoted for p in pieces):
            pattern = "".join(glob.escape(piece.text) if piece.quoted else piece.text for piece in pieces)
            if not has_hole(folder := self.state.text("PWD")):
                return sorted(glob.glob(pattern, root_dir=folder)) or [text]  # noqa: PTH207 (may be absolute)
        return [text]

    def _pieces(self, word: Word) -> list[_Piece]:
        pieces: list[_Piece] = []
        for part in word:
            match part:
                case Literal(text, quoted=False) if not pieces and (tilde := _TILDE.match(text)):
                    home = self.state.text("HOME") or os.path.expanduser("~")  # noqa: PTH111 (never raises)
                    pieces += [_Piece(tilde[1] + home, True), _Piece(text[tilde.end() :], False)]
                case Literal(text, quoted=False) if ":~/" in text and self.state.text("HOME"):
                    pieces.append(_Piece(text.replace(":~/", f":{self.state.text('HOME')}/"), False))
                case Literal(text, quoted):
                    pieces.append(_Piece(text, quoted))
                case Arithmetic(expression, place):
                    pieces.append(_Piece(calculate(self.text(expression), self.state, place), True))
                case Substitution():
                    pieces += _results([self.substitute(part)], part.quoted)
                case Parameter():
                    pieces += self._parameter(part)
        self._check_length(sum(len(piece.text) for piece in pieces))
        return pieces

    def _check_length(self, length: int) -> None:
        if length > LONGEST_SHELL_VALUE:
            raise self.place.error(
                f"A value grows beyond the limit of {LONGEST_SHELL_VALUE // 2**20} MiB. "
                "Pass the server's command itself."
            )

    def _parameter(self, parameter: Parameter) -> list[_Piece]:
        values = self._values(parameter)
        if parameter.operator.endswith(("-", "=", "+", "?")):
            return self._with_default(parameter, values)
        selector = parameter.name if parameter.name in ("@", "*") else bare_text(parameter.index)
        if selector not in ("@", "*"):
            values = [
                self._edited(parameter, values[0] if values else unset(parameter.place, parameter.name))
            ]
        elif parameter.operator in ("length", ":", "other"):
            values = self._whole_array(parameter, values)
        else:
            values = [self._edited(parameter, value) for value in values]
        if selector == "*":
            values = [(self.state.text("IFS")[:1].strip("\0") or " ").join(values)]
        return list(_results(values, parameter.quoted))

    def _values(self, parameter: Parameter) -> list[str]:
        name, arguments = parameter.name, self.state.items(ARGUMENTS)
        if name in ("@", "*"):
            return list(arguments)
        if name == "#":
            return [first_hole(blank_unset("".join(arguments))) or str(len(arguments))]
        if re.fullmatch("[1-9][0-9]?", name):
            return list(arguments[int(name) - 1 : int(name)])
        if name not in self.state.variables and _SET_BY_THE_SHELL.fullmatch(name):
            return [unknown(parameter.place, f"${name} is known only when the script runs.")]
        items = list(self.state.items(name))
        if bare_text(parameter.index) in ("@", "*") or not parameter.index:
            return items if parameter.index else items[:1]
        index = calculate(self.text(parameter.index), self.state, parameter.place)
        if hole := first_hole(blank_unset("".join(items))) or first_hole(index):
            return [hole]
        return items[int(index) :][:1]

    def _with_default(self, parameter: Parameter, values: list[str]) -> list[_Piece]:
        present = is_filled("".join(values)) if parameter.operator.startswith(":") else bool(values)
        kind = parameter.operator[-1]
        if isinstance(present, str) or (present and kind != "+"):
            return list(_results(values, parameter.quoted))
        if kind == "?":
            return [
                _Piece(unknown(parameter.place, f"The script requires ${parameter.name}.", "Set it."), True)
            ]
        if kind == "+" and not present:
            return list(_results([""], parameter.quoted))
        pieces = self._pieces(parameter.operand)
        if kind == "=":
            self.state.assign(parameter.name, "".join(piece.text for piece in pieces))
        return [p if p is _GAP else _Piece(p.text, p.quoted, splits=not p.quoted) for p in pieces]

    def _whole_array(self, parameter: Parameter, values: list[str]) -> list[str]:
        if is_unknown("".join(values)):
            return [first_hole("".join(values))]
        if parameter.operator == "length":
            return [str(len(values))]
        span = self._span(parameter)
        if span is None:
            return [_unread(parameter)]
        return [self.state.text("0"), *values][span] if parameter.name in ("@", "*") else values[span]

    def _span(self, parameter: Parameter) -> slice | None:
        bounds = [calculate(text, self.state, self.place) for text in self.text(parameter.operand).split(":")]
        if parameter.operator != ":" or not all(bound.isdigit() for bound in bounds):
            return None
        return slice(int(bounds[0]), int(bounds[0]) + int(bounds[1]) if bounds[1:] else None)

    def _edited(self, parameter: Parameter, value: str) -> str:
        if not parameter.operator or has_hole(value):
            return value
        pattern = self.pattern(parameter.operand)
        match parameter.operator:
            case _ if has_hole(pattern):
                return first_hole(pattern)
            case "length":
                return str(len(value))
            case "^^" | ",," if not pattern:
                return value.upper() if parameter.operator == "^^" else value.lower()
            case "#" | "##" | "%" | "%%":
                return _trim(value, parameter.operator, pattern)
            case "/" | "//" if not re.search(r"^[#%]|[*?\[]", pattern):
                return self._replaced(parameter, value)
        span = self._span(parameter)
        return _unread(parameter) if span is None else value[span]

    def _replaced(self, parameter: Parameter, value: str) -> str:
        # Only an unquoted slash ends the text to look for, and in `${x////_}` the first one does not.
        pieces = self._pieces(parameter.operand)
        characters = [(c, piece.quoted or piece.splits) for piece in pieces for c in piece.text]
        end = next((i for i, item in enumerate(characters) if i and item == ("/", False)), len(characters))
        text = "".join(character for character, _ in characters)
        old, new = text[:end], text[end + 1 :]
        self._check_length(value.count(old) * len(new))
        return value.replace(old, new, -1 if parameter.operator == "//" else 1) if old else value


def _results(values: Sequence[str], quoted: bool) -> Iterator[_Piece]:
    for index, value in enumerate(values):
        if index:
            yield _GAP
        yield _Piece(value, quoted, splits=not quoted)


def _unread(parameter: Parameter) -> str:
    return unknown(parameter.place, f"specparity does not read this form of ${{{parameter.name}...}}.")


def _trim(value: str, operator: str, pattern: str) -> str:
    cuts = range(len(value) + 1)
    for cut in reversed(cuts) if operator in ("##", "%") else cuts:
        removed, kept = (value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut])
        if fnmatchcase(removed, pattern):
            return kept
    return value

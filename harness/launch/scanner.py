"""Reads shell words: quotes, escapes and expansions."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left

from specparity.backends import UsageError
from specparity.launch.syntax import Arithmetic, Literal, Node, Parameter, Part, Substitution, Word
from specparity.launch.unknowns import Place, unknown

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_WORD_ENDS = " \t\n;&|<>()"
_C_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|[0-7]{1,3}|.)", re.DOTALL)
_C_CHARACTERS = dict(zip("abefnrtv\\'\"", "\a\b\x1b\f\n\r\t\v\\'\"", strict=True))


class Scanner(ABC):
    def __init__(self, text: str, start: Place) -> None:
        self.text = text
        self.position = 0
        self._start = start
        self._newlines = [newline.start() for newline in re.finditer("\n", text)]

    @abstractmethod
    def commands(self) -> Node:
        """Commands, up to the first thing that cannot begin one."""

    @abstractmethod
    def nested(self, text: str, start: Place) -> Node:
        """Another whole script."""

    @property
    def place(self) -> Place:
        return Place(self._start.file, self._start.line + bisect_left(self._newlines, self.position))

    def peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.text, self.position)

    def take(self, pattern: str) -> re.Match[str] | None:
        if match := self.peek(pattern):
            self.position = match.end()
        return match

    def close(self, pattern: str, opening: str, opened: Place) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise opened.error(f"This {opening} is never closed. Check the script with `bash -n`.")

    def syntax_error(self) -> UsageError:
        # The line is not quoted, since it may hold a key.
        return self.place.error(
            "This is not shell syntax that specparity reads. Check the script with `bash -n`, or pass the "
            "server's command itself."
        )

    def word(self, ends: str = _WORD_ENDS) -> Word:
        parts: list[Part] = []
        while True:
            place = self.place
            if self.take(r"[<>]\("):
                self._substitution(place, quoted=True)
                parts.append(Literal(unknown(place, "A process substitution has to be run."), True))
            elif plain := self.take(rf"[^{re.escape(ends)}'\"\\$`]+"):
                parts.append(Literal(plain[0], False))
            elif self.take(r"\\\n(?![ \t]*#)(?=\S)"):
                continue
            elif self.peek(rf"[{re.escape(ends)}]|\Z") or (" " in ends and self.peek(r"\\[ \t]*(\n|\Z)")):
                return tuple(parts)
            else:
                parts += self._quoted_or_expanded(place)

    def in_quotes(self, ends: str, escapable: str = '$`"\\') -> Word:
        """Text in which only backslashes and expansions mean anything."""
        parts: list[Part] = [Literal("", True)]
        while self.position < len(self.text) and self.text[self.position] not in ends:
            if escape := self.take(rf"\\([{re.escape(escapable)}\n])"):
                parts.append(Literal(escape[1].strip("\n"), True))
            elif plain := self.take(rf"\\|[^{re.escape(ends)}\\$`]+"):
                parts.append(Literal(plain[0], True))
            else:
                parts.append(self._expansion(quoted=True))
        # Without the empty literal, "$@" can expand to no word at all.
        return tuple(parts[1:] or parts)

    def arithmetic(self, opened: Place) -> Arithmetic:
        """Reads on from `((`."""
        parts: list[Part] = []
        depth = 0
        while True:
            parts += self.word(ends="()")
            if not depth and self.take(r"\)\)"):
                return Arithmetic(tuple(parts), opened)
            bracket = self.close(r"[()]", "((", opened)[0]
            depth += 1 if bracket == "(" else -1
            parts.append(Literal(bracket, False))

    def _quoted_or_expanded(self, place: Place) -> Word:
        if escape := self.take(r"(?s)\\(.?)"):
            return (Literal(escape[1].strip("\n"), True),)
        if self.take("'"):
            return (Literal(self.close(r"([^']*)'", "quote", place)[1], True),)
        if self.take(r"\$'"):
            return (Literal(unescape(self.close(r"(?s)((?:[^'\\]|\\.)*)'", "quote", place)[1]), True),)
        if self.take(r'\$?"'):
            parts = self.in_quotes('"')
            self.close('"', "quote", place)
            return parts
        return (self._expansion(quoted=False),)

    def _expansion(self, quoted: bool) -> Part:
        place = self.place
        if self.take("`"):
            body = self.close(r"(?s)((?:[^`\\]|\\.)*)`", "backquote", place)[1]
            return Substitution(self.nested(re.sub(r"\\([$`\\])", r"\1", body), place), quoted, place)
        if self.take(r"\$\(\("):
            return self.arithmetic(place)
        if self.take(r"\$\("):
            return self._substitution(place, quoted)
        if self.take(r"\$\{"):
            return self._braces(place, quoted)
        if name := self.take(rf"\$({NAME}|[0-9@*#?$!-])"):
            return Parameter(name[1], quoted, place)
        self.position += 1
        return Literal("$", quoted)

    def _substitution(self, place: Place, quoted: bool) -> Substitution:
        body = self.commands()
        self.close(r"\)", "bracket", place)
        return Substitution(body, quoted, place)

    def _braces(self, place: Place, quoted: bool) -> Parameter:
        head = self.close(rf"([#!]?)({NAME}|[0-9]+|[@*#?$!-])|", "${", place)
        index: Word = ()
        if self.take(r"\["):
            index = self.word(ends="]")
            self.close(r"\]", "[", place)
        found = self.take(r":?[-=+?]|##?|%%?|//?|\^\^|,,|:|(?=\})")
        operator = {"#": "length", "!": "other"}.get(head[1], found[0] if found else "other")
        if quoted and operator.endswith(("-", "=", "+", "?")):
            operand = self.in_quotes('}"', escapable='$`"\\}')
            while self.peek('"'):
                operand += self._quoted_or_expanded(place) + self.in_quotes('}"', escapable='$`"\\}')
        else:
            operand = self.word(ends="}")
        self.close(r"\}", "${", place)
        return Parameter(head[2] or "", quoted, place, index, operator, operand)


def unescape(text: str) -> str:
    """Resolves the backslashes of `$'...'` and printf."""

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        if code[0] in "01234567":
            return chr(int(code, 8))
        return chr(int(code[1:], 16)) if len(code) > 1 else _C_CHARACTERS.get(code, escape[0])

    # A zero byte would pass for the edge of a hole, and no path can hold a surrogate.
    return _C_ESCAPE.sub(lambda escape: re.sub("[\0\ud800-\udfff]", "", character(escape)), text)

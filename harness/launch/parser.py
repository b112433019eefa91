"""Reads shell commands.

tree-sitter-bash is not used because it misreads ordinary scripts without reporting an error: it joins a line
`A=1 B=2` to the next command, splits a word at a continuation, and takes the options after a redirection
for more of its target (0.25.1).
"""

import re

from specparity.launch import syntax
from specparity.launch.scanner import NAME, Scanner
from specparity.launch.syntax import Assignment, Literal, Node, Redirect, Word, bare_text
from specparity.launch.unknowns import Place, unknown

DECLARATIONS = ("export", "declare", "typeset", "readonly", "local")
_END = r"(?![^\s;&|<>()])"
_CLOSER = rf"\Z|\)|;;|;&|(then|elif|else|fi|do|done|esac|\}}){_END}"
_COMMENT = r"#[^\n]*"
_BLANK_LINES = rf"(?:[ \t]*(?:{_COMMENT})?\n)"
_ALL_ARGUMENTS: Word = (syntax.Parameter("@", True, Place("", 0)),)


def parse(text: str, start: Place, notes: list[str]) -> Node:
    parser = _Parser(text, start, notes)
    script = parser.commands()
    if not parser.peek(r"\Z"):
        raise parser.syntax_error()
    if parser.mended:
        more = f", and at {len(parser.mended) - 1} more lines" if parser.mended[1:] else ""
        notes.append(
            f"{parser.mended[0]}: bash would end the command here{more}, since no backslash ends the line. "
            "The lines below were read as part of the command."
        )
    return script


class _Parser(Scanner):
    def __init__(self, text: str, start: Place, notes: list[str]) -> None:
        super().__init__(text, start)
        self._notes = notes
        self.mended: list[Place] = []
        self._open_documents: list[tuple[Redirect, Word]] = []

    def nested(self, text: str, start: Place) -> Node:
        return parse(text, start, self._notes)

    def commands(self) -> Node:
        body: list[Node] = []
        while True:
            self._skip_lines()
            if self.peek(_CLOSER):
                return syntax.Block(body)
            command = self._and_or()
            body.append(syntax.Subshell(command) if self.take("&") else command)
            self.take(r";(?![;&])")

    def _skip_blanks(self) -> None:
        self.take(rf"(?:[ \t]|\\[ \t]*(?:\n|\Z))*(?:{_COMMENT})?")

    def _skip_lines(self) -> None:
        self._skip_blanks()
        while self.take("\n"):
            while self._open_documents:
                self._here_document(*self._open_documents.pop(0))
            self._skip_blanks()

    def _keyword(self, word: str) -> bool:
        self._skip_lines()
        return bool(self.take(re.escape(word) + _END))

    def _expect(self, word: str) -> None:
        if not self._keyword(word):
            raise self.syntax_error()

    def _and_or(self) -> Node:
        place = self.place
        node = self._and(self._pipeline(), place)
        while self.take(r"\|\|"):
            node = self._and(syntax.If(node, None, self._pipeline(), place), place)
        return node

    def _and(self, left: Node, place: Place) -> Node:
        # Nested to the right, so that in `a && X=1 && b`, b sees X whatever a may do.
        if self.take("&&"):
            return syntax.If(left, self._and(self._pipeline(), place), None, place)
        return left

    def _pipeline(self) -> Node:
        if self._keyword("!"):
            return syntax.Not(self._pipeline())
        self.take(r"time[ \t]+(?=[({])")
        stages = [self._command()]
        while self.take(r"\|(?!\|)&?"):
            stages.append(self._command())
        return syntax.Pipeline(stages) if stages[1:] else stages[0]

    def _command(self) -> Node:
        self._skip_lines()
        node = self._compound()
        if node is None:
            return self._simple()
        self._skip_blanks()
        redirects = []
        while redirect := self._redirect():
            redirects.append(redirect)
            self._skip_blanks()
        return syntax.Redirected(node, redirects) if redirects else node

    def _compound(self) -> Node | None:
        place = self.place
        readers = {
            "if": self._if,
            "case": self._case,
            "for": self._for,
            "select": self._for,
            "while": lambda place: syntax.While(self.commands(), self._loop_body(), place),
            "until": lambda place: syntax.While(syntax.Not(self.commands()), self._loop_body(), place),
            "[[": self._test,
            "{": self._group,
        }
        for keyword, reader in readers.items():
            if self._keyword(keyword):
                return reader(place)
        if self.take(r"\(\("):
            return self.arithmetic(place)
        if self.take(r"\("):
            return syntax.Subshell(self._substitution(place, quoted=False).body)
        if name := self.take(r"function[ \t]+([\w:.-]+)(?:[ \t]*\([ \t]*\))?|([\w:.-]+)[ \t]*\([ \t]*\)"):
            return syntax.Function(name[1] or name[2], self._command())
        return None

    def _group(self, place: Place) -> Node:
        body = self.commands()
        self.close(r"\}", "brace", place)
        return body

    def _if(self, place: Place) -> Node:
        condition = self.commands()
        self._expect("then")
        then = self.commands()
        if self._keyword("elif"):
            return syntax.If(condition, then, self._if(self.place), place)
        otherwise = self.commands() if self._keyword("else") else syntax.Block([])
        self.close("fi", "`if`", place)
        return syntax.If(condition, then, otherwise, place)

    def _case(self, place: Place) -> Node:
        subject = self._next_word()
        self._expect("in")
        arms = []
        while not self._keyword("esac"):
            self.take(r"\(")
            patterns = [self._next_word()]
            while self.take(r"\|"):
                patterns.append(self._next_word())
            self.close(r"\)", "pattern", self.place)
            arms.append((patterns, self.commands()))
            self.take(";;")
        return syntax.CaseStatement(subject, arms, place)

    def _for(self, place: Place) -> Node:
        self._skip_blanks()
        if self.take(r"\(\("):
            header = self.arithmetic(place)
            return syntax.While(header, self._loop_body(), place)
        variable = bare_text(self._next_word())
        items = [_ALL_ARGUMENTS]
        if self._keyword("in"):
            self._skip_blanks()
            items = []
            while not self.peek(r"[;\n]"):
                items.append(self._next_word())
        return syntax.For(variable, items, self._loop_body(), place)

    def _loop_body(self) -> Node:
        self.take(r"[ \t]*;")
        self._expect("do")
        body = self.commands()
        self._expect("done")
        return body

    def _test(self, place: Place) -> Node:
        words: list[Word] = []
        while not self._keyword("]]"):
            if words and bare_text(words[-1]) == "=~":
                words.append(self.word(ends=" \t\n"))
            elif operator := self.take(r"&&|\|\||[()<>]"):
                words.append((Literal(operator[0], False),))
            else:
                words.append(self._next_word())
        return syntax.Test(words)

    def _next_word(self) -> Word:
        self._skip_blanks()
        if not (word := self.word()):
            raise self.syntax_error()
        self._skip_blanks()
        return word

    def _simple(self) -> Node:
        command = syntax.Command([], [], [], self.place)
        while True:
            if redirect := self._redirect():
                command.redirects.append(redirect)
            elif (not command.words or bare_text(command.words[0]) in DECLARATIONS) and (
                assignment := self._assignment()
            ):
                command.assignments.append(assignment)
            elif word := self.word():
                command.words.append(word)
            else:
                break
            self._mend_continuation()
            self._skip_blanks()
        if not (command.assignments or command.words or command.redirects) or self.peek(r"\("):
            raise self.syntax_error()
        return command

    def _mend_continuation(self) -> None:
        """Reads on where bash would cut a command short, as at a commented-out option."""
        if self._open_documents or self.peek(r"[ \t]*\\\n[ \t]*[^\s#]"):
            return
        place = self.place
        next_is_option = (
            rf"[ \t]*(?:\\[ \t]*)?(?:{_COMMENT})?\n{_BLANK_LINES}*[ \t]*(?=--?[A-Za-z][^\s)]*(?!\S))"
        )
        after_backslash = (
            rf"[ \t]*\\(?:[ \t]+(?:{_COMMENT})?)?\n(?:[ \t]*{_COMMENT}\n)*"
            rf"(?:[ \t]+(?=[\"'$<>|&]|2>)|[ \t]*(?=vllm |sglang |python|\S*llama-server))"
        )
        if self.take(next_is_option) or self.take(after_backslash) or self.take(r"[ \t]*\\[ \t]+#.*\n"):
            self.mended.append(place)

    def _assignment(self) -> Assignment | None:
        place = self.place
        head = self.take(rf"({NAME})(\[[^\]\n]*\])?(\+?)=")
        if not head:
            return None
        value: Word | list[Word] = self._array(place) if self.take(r"\(") else self.word()
        keyed = isinstance(value, list) and any(
            re.match(r"\[(.*\]=|[^\]]*$)", bare_text(item[:1])) for item in value
        )
        if head[2] or keyed:
            value = (Literal(unknown(place, f"The array {head[1]} is filled by index."), True),)
        return Assignment(head[1], bool(head[3]), value)

    def _array(self, place: Place) -> list[Word]:
        items = []
        self._skip_lines()
        while item := self.word():
            items.append(item)
            self._skip_lines()
        self.close(r"\)", "array", place)
        return items

    def _redirect(self) -> Redirect | None:
        operator = self.take(r"(?:[0-9]*(?:<<<|<<-?|>>|>\||[<>]&|<>|[<>])|&>>?)(?!\()")
        if not operator:
            return None
        self._skip_blanks()
        if not (target := self.word()):
            raise self.syntax_error()
        redirect = Redirect(operator[0], target)
        if redirect.operator in ("<<", "<<-"):
            self._open_documents.append((redirect, target))
        return redirect

    def _here_document(self, redirect: Redirect, delimiter: Word) -> None:
        place = self.place
        name = "".join(part.text for part in delimiter if isinstance(part, Literal))
        indent = r"\t*" if redirect.operator == "<<-" else ""
        end = rf"(?ms)(.*?)^{indent}{re.escape(name)}[ \t]*(?:\n|\Z|(?=\)))"
        body = re.sub(rf"(?m)^{indent}", "", self.close(end, "here-document", place)[1])
        if bare_text(delimiter):
            redirect.target = _Parser(body, place, self._notes).in_quotes("", escapable="$`\\")
        else:
            redirect.target = (Literal(body, True),)

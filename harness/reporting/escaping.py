"""Keeps model output and users' text from acting on the terminal or the Markdown that shows them."""

import re

# They join letters and emoji, and do nothing else.
_HARMLESS = "\u200c\u200d"
# A word that no Markdown takes for markup, a link, a mention or an emoji.
_INERT_WORD = re.compile(r"""[("']*(?!www\.|gh-)[+-]?[^\W_]+(?:[-.,'_][^\W_]+)*%?[)"'.,;:]*""", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])")


def one_line(text: str) -> str:
    """Newlines, escapes, direction overrides and half characters are spelt out."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() or character in _HARMLESS else ascii(character)[1:-1]
        for character in text
    )


def many_lines(text: str) -> str:
    return "\n".join(map(one_line, text.split("\n")))


def code_span(value: object) -> str:
    text = one_line(str(value)) or " "
    ticks, space = _fence(text, 1), " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def code_block(text: str, language: str = "text") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{many_lines(text)}\n{fence}"


def markdown_prose(text: str) -> str:
    """Odd words become code. Backslashes would not do: GitHub links @name and #12 after it has read them."""
    words = one_line(text.replace("\n", " ")).split()
    line = " ".join(word if _INERT_WORD.fullmatch(word) else code_span(word) for word in words)
    return _LIST_NUMBER.sub(r"\1\\\2", line)


def _fence(text: str, shortest: int) -> str:
    """Longer than any run of backticks in the text, so that the text cannot close it."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])

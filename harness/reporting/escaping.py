"""Keeps model output and users' text from acting on the terminal that shows them."""

# They join letters and emoji, and do nothing else.
_HARMLESS = "\u200c\u200d"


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

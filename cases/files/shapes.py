"""What a text looks like, for the message about a file that is in no format we know."""

import re

# The first that fits counts.
_SHAPES = {
    "a Git LFS pointer": r"version https://git-lfs",
    "a spreadsheet or a zip archive": r"PK\x03\x04",
    "an HTML page": r"(?i:<!doctype html|<html)",
    "rich text (RTF)": r"\{\\rtf",
    "an event stream": r"(?:(?:event|id|retry)?:.*\s+){0,9}data: ?(?:[{\[]|.*\s+(?:data|event):)",
    "JSON": r'(?:\[\s*)?\{\s*"[^"\n]*"\s*:',
    "a printed Python object": r"(?:\[\s*)?(?:\{\s*'[^'\n]*':|[A-Z]\w+\(\s*\w+=)",
    "a shell command": r"(?:\$ +)?(?:\w+=\S* +){0,20}"
    r"(?:curl(?:\.exe)? .*(?:-\w|http)|vllm (?:serve|bench) |python3? -m |docker run |llama-\w+ +-)",
    "YAML": r"(?:---\s+)?(?:- )?[a-z_][\w.-]*:(?: .*)?\r?\n *(?:- |[a-z_][\w.-]*:\s)",
}
_OPENING = 4096


def looks_like(text: str) -> str | None:
    """Going by how it begins. None for prose, or a log."""
    opening = text[:_OPENING].strip() + "\n"
    return next((shape for shape, pattern in _SHAPES.items() if re.match(pattern, opening)), None)

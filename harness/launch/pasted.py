"""Takes off what surrounds a command that was copied from a terminal or a web page."""

import re

from specparity.cases.files.text import split_lines
from specparity.launch.commands import MENTIONS_SERVER
from specparity.launch.unknowns import Place

_FENCE = re.compile(r"\s*(?:```|~~~)+\s*([\w-]*)\s*")
_SHELL_FENCES = ("", "bash", "sh", "shell", "zsh", "console", "shell-session", "text")
_OTHER_FENCES = ("yaml", "yml", "json", "ini", "systemd", "python", "py", "dockerfile")
_PROMPT = re.compile(r"\s*(?:\([\w.-]+\) )?(?:\$|\[[\w.-]+@[^\]]*\][$#]|[\w.-]+@[\w.-]+:[^\s$#]*[$#]) +")
_INVISIBLE = str.maketrans({"\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})


def script_text(text: str, file: str) -> str:
    """Every line keeps its number."""
    lines = split_lines(text.replace("\r\r\n", "\n").translate(_INVISIBLE))
    for number, line in enumerate(lines, 1):
        if re.search("[\0\ud800-\udfff]", line):
            raise Place(file, number).error("This is not text. Give a text file, saved as UTF-8.")
    if not text.startswith("#!"):
        lines = _without_prompts(_fenced(lines))
    return "\n".join(lines)


def _fenced(lines: list[str]) -> list[str]:
    if not any(_FENCE.fullmatch(line) for line in lines):
        return lines
    in_shell = _inside_fences(lines, _SHELL_FENCES)
    has_server = re.search(MENTIONS_SERVER, "\n".join(in_shell))
    others = _inside_fences(lines, _OTHER_FENCES)
    return others if any(others) and not has_server else in_shell


def _inside_fences(lines: list[str], languages: tuple[str, ...]) -> list[str]:
    kept = []
    language = None
    for line in lines:
        if fence := _FENCE.fullmatch(line):
            language = fence[1].lower() if language is None else None
        kept.append(line if language in languages and not fence else "")
    return kept


def _without_prompts(lines: list[str]) -> list[str]:
    kept = []
    after_prompt = False
    for line in lines:
        if prompt := _PROMPT.match(line):
            after_prompt = True
            kept.append(line[prompt.end() :])
        else:
            kept.append(line.removeprefix("> ") if after_prompt else line)
    return kept

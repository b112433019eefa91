"""What a few harmless commands would print, worked out without running them."""

import os
import posixpath
import re
import shutil
from pathlib import PurePath

from specparity.launch.scanner import unescape
from specparity.launch.state import VIRTUAL_ENV, State
from specparity.launch.unknowns import has_hole


def output_of(words: list[str], stdin: str | None, state: State) -> str | None:
    match words:
        case ["echo", "-n", *rest]:
            return " ".join(rest)
        case ["echo", "-e", *rest]:
            return unescape(" ".join(rest)) + "\n"
        case ["echo", *rest]:
            return " ".join(rest) + "\n"
        case ["printf", template, *rest]:
            return _printf(template, rest)
        case ["cat"]:
            return stdin
        case ["pwd", *_]:
            return state.text("PWD") + "\n"
        case [name, *options, path] if set(options) <= {"--", "-f", "-m", "-e", "-v"}:
            return _about_path(name, options, path, state)
    return None


def _printf(template: str, values: list[str]) -> str | None:
    texts = re.split("%[sd]", unescape(template))
    if len(texts) != len(values) + 1 or any("%" in text for text in texts) or template.startswith("-"):
        return None
    return "".join(text + value for text, value in zip(texts, [*values, ""], strict=True))


def _about_path(name: str, options: list[str], path: str, state: State) -> str | None:
    match name:
        case "dirname" | "basename" | "realpath" | "readlink" if has_hole(state.path(path)):
            return state.path(path)
        case "dirname":
            return (posixpath.dirname(path.rstrip("/")) or ("/" if path.startswith("/") else ".")) + "\n"
        case "basename":
            return PurePath(path).name + "\n"
        case "realpath" | "readlink" if options or name == "realpath":
            return os.path.realpath(state.path(path)) + "\n"
        case "which" | "command" if options or name == "which":
            folders = [f"{state.text(VIRTUAL_ENV)}/bin"] if state.text(VIRTUAL_ENV) else []
            search = os.pathsep.join([*folders, state.text("PATH")])
            found = None if has_hole(search + path) else shutil.which(path, path=search)
            return found and found + "\n"
    return None

"""How the common model families spell their special tokens, for text that comes with no vocabulary."""

import re
from collections.abc import Iterator

_UNK = re.compile(r"(?i:<unk>|<\|unk(?:nown)?\|>|<｜unk｜>|<unk_token>)|\[UNK(?:_BYTE_\w{1,40})?\]|⁇")
_EOS = re.compile(
    r"</s>|\[EOS\]|\[\|endofturn\|\]|<turn\|>|<(?:seed:)?eos>|<end_of_turn>"
    r"|<[|｜](?:end|eos|eot|eo[tm]_id|im_end|return|end[_▁]?of[_▁]?(?:text|sentence|turn)(?:_token)?)[|｜]>",
    re.IGNORECASE,
)
_MARKER = re.compile(
    rf"{_UNK.pattern}"
    r"|<[|｜]/?\w[\w▁:./-]{0,60}[|｜]>|<\|[a-z_]{2,30}>|<[a-z_]{2,30}\|>|\[\|\w{2,30}\|\]|<</?SYS>>|</?s>"
    r"|(?i:<(?:pad|bos|eos|cls|sep|mask|sop|eop|eod|eoa|eoh|endoftext|file_sep|seed:\w{1,20}"
    r"|(?:start|begin|end)_of_[a-z]{1,20}|fim[_-][a-z]{1,10}|image_soft_token"
    r"|(?:extra_id|unused|special|reserved|dummy)_?\d{1,6})>)"
    r"|\[(?:/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_RESULTS)|TOOL_CALLS|CLS|SEP|[gs]?MASK|BOS|EOS"
    r"|PAD\d{0,6}|(?:unused|control_)\d{1,6})\]"
)
# <s> is also HTML's strike-through and <mask> an SVG element; both are closed again.
_ELEMENT = re.compile(r"<s>(?! ?\[INST\])(?:(?!<s>).){1,200}?</s>|<mask>(?s:(?!<mask>).){0,2000}?</mask>")
_SUBSCRIPT_OR_GENERIC = re.compile(r"\[(?:MASK|PAD|SEP|CLS|BOS|EOS|UNK|INST)\]|<s>|<[A-Z]\w+>")
_CODE_NEARBY = re.compile(r"[=;{}]|\w\(|\breturn\b")
# About half a line of code.
_NEARBY = 40


def is_unk(spelling: str) -> bool:
    return _UNK.fullmatch(spelling) is not None


def is_eos(spelling: str) -> bool:
    return _EOS.fullmatch(spelling) is not None


def find_markers(text: str) -> Iterator[re.Match[str]]:
    """Whatever looks like a special token, and not like markup, code or a quoted mention of one."""
    tags = {
        offset
        for element in _ELEMENT.finditer(text)
        for offset in (element.start(), text.rindex("<", 0, element.end()))
    }
    for match in _MARKER.finditer(text):
        if match.start() not in tags and not _is_quoted(text, match) and not _is_code(text, match):
            yield match


def _is_quoted(text: str, match: re.Match[str]) -> bool:
    around = text[max(match.start() - 1, 0) : match.start()] + text[match.end() : match.end() + 1]
    before = text[max(match.start() - _NEARBY, 0) : match.start()]
    if before.endswith('": "') and "token" not in before:
        # A JSON value, and not one in a tokenizer's settings.
        return False
    return around in ("``", '""', "''", "“”", "‘’")


def _is_code(text: str, match: re.Match[str]) -> bool:
    before = text[max(match.start() - _NEARBY, 0) : match.start()].rpartition("\n")[2]
    if not (before[-1:].isalnum() and _SUBSCRIPT_OR_GENERIC.fullmatch(match.group())):
        return False
    after = text[match.end() : match.end() + _NEARBY].partition("\n")[0]
    return _CODE_NEARBY.search(f"{before} {after}") is not None

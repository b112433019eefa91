"""Reads token ids as JSON, Python, NumPy and PyTorch print them."""

import re

from specparity.backends import UsageError

# Negative too: an engine that leaks its placeholder for a rejected draft emits -1.
_ID = re.compile(r"0|-?[1-9][0-9]{0,9}")
_CALL_START = re.compile(r"(?:\w+\.)?(?:tensor|array)\(\s*(?:'\w',\s*)?(?=\[)")
_CALL_END = re.compile(r"(?:,\s*\w+=(?:[\w.':]+|\([\d, ]*\)))*\s*\)")
_ONE_ROW = re.compile(r"\[\s*\[([^][]*)\]\s*\]|\[([^][]*)\]|\(([^(),]*,[^()]*)\)")
# One that ends its line, unlike one in a sentence or in code. In a ModelOutput, other members follow it.
_LIST = re.compile(
    r"(?m)(?:(?<![\w.])(?:tensor|array)\(\[[-\d\s,.\[\]]*\](?:,\s*\w+=[\w.':]+)*\)"
    r"|(?<![(\[])(?:\[\s*\[[-\d\s,]+\]\s*\]|\[[-\d\s,]+\]))(?:(?=[ \t\r]*$)|(?=, scores=None))"
)
_ID_LABEL = re.compile(r"(?im)(?:token|output|generated|sequence)s?[ _]?ids\b|^\W*(?:ids|tokens)\s*[:=]")
# What transformers prints before an output, and after the ids in a ModelOutput.
_WARNING = re.compile(
    r"Setting `pad_token_id`|The attention mask |Loading (?:checkpoint|weights)|, scores=None"
)
_MOST_LABELS, _LONGEST_LABEL = 2, 100
_FEWEST_IDS, _LARGE_ID = 8, 1000


def bare_id_list(text: str) -> tuple[int, ...] | None:
    words = text.replace(",", " ").split()
    return tuple(map(int, words)) if words and all(map(_ID.fullmatch, words)) else None


def labelled_ids(text: str) -> list[tuple[int, ...]] | None:
    """Ids with a script's short labels around them, in one row for each output."""
    lists, labels = _LIST.findall(text), _LIST.sub("\n", text)
    lines = [line for line in labels.splitlines() if line.strip(" \t`") and not _WARNING.match(line.strip())]
    if len(lines) > len(lists) + _MOST_LABELS or any(len(line) > _LONGEST_LABEL for line in lines):
        return None
    found: list[tuple[int, ...]] = []
    for printed in lists:
        rows = printed_ids(printed) or []
        # A model may well write a few words and a list of small numbers.
        many = any(len(row) >= _FEWEST_IDS and max(row) >= _LARGE_ID for row in rows)
        if not (many or printed.startswith("tensor(") or (rows and _ID_LABEL.search(labels))):
            return None
        found += rows
    return found or None


def printed_ids(text: str) -> list[tuple[int, ...]] | None:
    text = text.strip()
    call = _CALL_START.match(text)
    if not call:
        return None if (row := _row(text)) is None else [row]
    start, end = call.end(), text.rfind("]") + 1
    # Code or prose that merely starts like a tensor is a model's text.
    if _CALL_END.fullmatch(text, end) and re.fullmatch(r"(?:[-\d\s,\[\]]|\.\.\.)*", text[start:end]):
        return _tensor_rows(text[start:end])
    if re.fullmatch(r"[-\d\s,\[\]]*", text[start:]):
        raise UsageError("The tensor is cut off. Save it again, with `print(ids.tolist())`.")
    return None


def _tensor_rows(printed: str) -> list[tuple[int, ...]]:
    if "..." in printed:
        raise UsageError("The tensor was printed with '...' for some ids. Save `ids.tolist()` instead.")
    rows = [_row(row) for row in re.findall(r"\[[^][]*\]", printed)]
    if None in rows or not rows or printed.count("[") > len(rows) + 1:
        raise UsageError("The tensor is not rows of token ids. Save one output, such as `ids[0].tolist()`.")
    return [row or () for row in rows]


def _row(text: str) -> tuple[int, ...] | None:
    row = _ONE_ROW.fullmatch(text)
    if not row:
        return None
    inside = "".join(row.groups(""))
    return bare_id_list(inside) if inside.strip() else ()

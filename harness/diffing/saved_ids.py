"""Reads token ids as JSON, Python, NumPy and PyTorch print them."""

import re

from specparity.backends import UsageError

# Negative too: an engine that leaks its placeholder for a rejected draft emits -1.
_ID = re.compile(r"0|-?[1-9][0-9]{0,9}")
_CALL_START = re.compile(r"(?:\w+\.)?(?:tensor|array)\(\s*(?:'\w',\s*)?(?=\[)")
_CALL_END = re.compile(r"(?:,\s*\w+=(?:[\w.':]+|\([\d, ]*\)))*\s*\)")
_ONE_ROW = re.compile(r"\[\s*\[([^][]*)\]\s*\]|\[([^][]*)\]|\(([^(),]*,[^()]*)\)")


def bare_id_list(text: str) -> tuple[int, ...] | None:
    words = text.replace(",", " ").split()
    return tuple(map(int, words)) if words and all(map(_ID.fullmatch, words)) else None


def printed_id_list(text: str) -> tuple[int, ...] | None:
    text = text.strip()
    call = _CALL_START.match(text)
    if not call:
        return _row(text)
    start, end = call.end(), text.rfind("]") + 1
    # Code or prose that merely starts like a tensor is a model's text.
    if _CALL_END.fullmatch(text, end) and re.fullmatch(r"(?:[-\d\s,\[\]]|\.\.\.)*", text[start:end]):
        return _tensor_row(text[start:end])
    if re.fullmatch(r"[-\d\s,\[\]]*", text[start:]):
        raise UsageError("The tensor is cut off. Save it again, with `print(ids.tolist())`.")
    return None


def _tensor_row(rows: str) -> tuple[int, ...]:
    if "..." in rows:
        raise UsageError("The tensor was printed with '...' for some ids. Save `ids.tolist()` instead.")
    ids = _row(rows)
    if ids is None:
        raise UsageError("The tensor is not a single row of ids. Save one output, such as `ids[0].tolist()`.")
    return ids


def _row(text: str) -> tuple[int, ...] | None:
    row = _ONE_ROW.fullmatch(text)
    if not row:
        return None
    inside = "".join(row.groups(""))
    return bare_id_list(inside) if inside.strip() else ()

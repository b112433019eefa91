"""What engines print when they are run from a script or a terminal. A new one is an entry in FORMATS."""

import ast
import re
from collections.abc import Callable

from specparity.backends import Generation, UsageError
from specparity.diffing.saved_ids import bare_id_list, labelled_ids, printed_ids

_VLLM_START = re.compile(r"(?m)^(?:.{0,100}?[\s\[])??(?:RequestOutput\(request_id|CompletionOutput\(index)=")
# Releases hold the ids in a list, a tuple or an array, and differ in the members that follow them.
_VLLM_OUTPUT = re.compile(
    r"""CompletionOutput\(index=\d+,\s*text=('[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*"),\s*"""
    r"token_ids=(?:array\('\w'(?:,\s*)?)?[\[(]?([-\d\s,]*)[\])]+,(?:(?!CompletionOutput\().)*?"
    r"finish_reason='?(\w+)'?[,)]"
)
_MLX_OUTPUT = re.compile(
    r"(?ms)^={10}\n(.*?)\n?^={10}\n"
    r"(?:Prompt: [^\n]*tokens-per-sec|No (?:text|tokens) generated for this prompt)"
)


def _vllm(text: str) -> list[Generation] | None:
    if not _VLLM_START.search(text):
        return None
    # repr() breaks no line, so a terminal did.
    found = _VLLM_OUTPUT.findall(flat := text.replace("\n", ""))
    if not found or len(found) < max(flat.count("CompletionOutput(index="), flat.count("RequestOutput(req")):
        raise UsageError("The printed RequestOutput is cut off. Save it again whole, or add --as-text.")
    try:
        return [
            Generation(
                token_ids=bare_id_list(ids) or (),
                # Where the text was wrapped, a space may have been lost.
                text=ast.literal_eval(literal) if literal in text else None,
                finish_reason=None if ending == "None" else ending,
            )
            for literal, ids, ending in found
        ]
    except (SyntaxError, ValueError):
        raise UsageError(
            "The text in the printed RequestOutput is garbled. Save it again, unchanged."
        ) from None


def _mlx(text: str) -> list[Generation] | None:
    if "tokens-per-sec" not in text and "generated for this prompt" not in text:
        return None
    return [Generation(text=output) for output in _MLX_OUTPUT.findall(text)]


def _ids(rows: list[tuple[int, ...]] | None) -> list[Generation]:
    return [Generation(token_ids=row) for row in rows or ()]


#: Each is given the text with Unix newlines, and finds nothing unless it is in its format.
FORMATS: dict[str, Callable[[str], list[Generation] | None]] = {
    "printed vLLM RequestOutput": _vllm,
    "mlx-lm's output, without its timings": _mlx,
    "token ids": lambda text: _ids(printed_ids(text)),
    "token ids, without the labels around them": lambda text: _ids(labelled_ids(text)),
}

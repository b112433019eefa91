"""The rows of datasets that keep their prompt under another name than ours."""

from collections.abc import Callable
from typing import Any

from specparity.cases.checks import wrong_value
from specparity.cases.files.located import LocatedDict
from specparity.cases.files.sharegpt import messages_to_answer

#: A prompt's text, or chat messages. No messages means that there is nothing to answer.
Prompt = str | list[dict[str, Any]]


def _conversation(key: str, value: Any, row: LocatedDict) -> Prompt:
    return messages_to_answer(key, [] if value is None else value)


def _turns(key: str, turns: Any, row: LocatedDict) -> Prompt:
    """MT-Bench, Spec-Bench and Arena-Hard list only the user's turns. Only the first stands alone."""
    match turns:
        case [{"role": _} | {"from": _}, *_] | []:
            return messages_to_answer(key, turns)
        case [str(first) | {"content": str(first)}, *_]:
            return [{"role": "user", "content": first}]
    raise wrong_value(key, "a list of the user's turns", turns, 'Write it like ["Hello", "Go on"].')


def _text(key: str, value: Any, row: LocatedDict) -> Prompt:
    """With the passage that it asks about, or the input that it is to be applied to."""
    if not isinstance(value, str):
        raise wrong_value(key, "text", value, "Put it in quotes, or give the case a 'prompt'.")
    before, after = (
        row.pop(name) if name != key and isinstance(row.get(name), str) else ""
        for name in ("context", "input")
    )
    return "\n\n".join(filter(None, (before, value, after)))


#: A row's prompt is under the first of these that it has.
ROW_READERS: dict[str, Callable[[str, Any, LocatedDict], Prompt]] = {
    "conversations": _conversation,
    "conversation": _conversation,
    "turns": _turns,
    **dict.fromkeys(("question", "instruction", "problem", "query", "input", "text"), _text),
}

"""Turns one item of a file into a case: our own line, an OpenAI request or a dataset's row."""

from typing import Any

from specparity.backends.errors import did_you_mean
from specparity.cases.case import Case
from specparity.cases.checks import FieldError, listed, shown
from specparity.cases.files.located import LineError, LocatedDict
from specparity.cases.files.sharegpt import messages_to_answer
from specparity.cases.keys import CASE_KEYS, PROMPT_KEYS, check_schema, mistake_in

_SHAREGPT_KEYS = ("conversations", "conversation")
_OPENAI_NAMES = {"custom_id": "id", "max_completion_tokens": "max_tokens"}
# Ordinary in a request, and without effect on what is generated.
_OPENAI_ENVELOPE = ("model", "user", "store", "stream_options", "service_tier", "return_token_ids")

PROMPT_SOURCES = (*PROMPT_KEYS, *_SHAREGPT_KEYS, "body")
FILE_KEYS = (*CASE_KEYS, *_SHAREGPT_KEYS, *_OPENAI_NAMES, "body", "system")


def is_metadata(key: str, value: object) -> bool:
    """Whether a key is a dataset's own, and worth only a warning. Raises if it is a mistake."""
    if key in FILE_KEYS or key in _OPENAI_ENVELOPE or (key == "n" and value == 1):
        return False
    # Many datasets name their rows this way.
    if key == "prompt_id" and not isinstance(value, list):
        return True
    if mistake := mistake_in(key):
        # Client libraries write null for each option that is not set.
        if value is None:
            return True
        raise FieldError(mistake, key)
    return True


def to_case(item: object, line: int, ignored_keys: list[str]) -> Case | None:
    """None stands for a conversation with nothing to answer. Adds unused keys to `ignored_keys`."""
    entry = _entry(item, line)
    try:
        check_schema(entry.get("schema"))
        unused = [key for key, value in entry.items() if is_metadata(key, value)]
        if not _translate(entry):
            return None
        if unused and all(entry.get(key) is None for key in PROMPT_KEYS):
            raise _no_prompt_among(unused)
        ignored_keys += unused + [key for key in ("system", "body") if entry.get(key)]
        return Case.from_dict({key: value for key, value in entry.items() if key in CASE_KEYS})
    except FieldError as error:
        raise LineError(entry.lines.get(error.key, line), str(error)) from None


def _no_prompt_among(keys: list[str]) -> FieldError:
    suggestions = (did_you_mean(key, (*PROMPT_KEYS, "conversations", "cases")) for key in keys)
    return FieldError(
        "The case has no 'prompt', 'messages' or 'prompt_ids'. "
        f"Its other keys are {listed(map(shown, keys))}. "
        f"Rename the one that holds the prompt.{max(suggestions, key=bool)}"
    )


def _entry(item: object, line: int) -> LocatedDict:
    """A copy that is ours to change, with a batch line's body lifted out of its envelope."""
    entry = LocatedDict()
    if isinstance(item, str):
        entry.add("prompt", item, line)
        return entry
    if not isinstance(item, LocatedDict):
        raise LineError(
            line, f'A case is a prompt in quotes or an object like {{"prompt": "Hello"}}, not {shown(item)}.'
        )
    body = item.get("body")
    is_batch_line = isinstance(body, LocatedDict)
    for key, value in item.items():
        if not (is_batch_line and key in ("method", "url", "body")):
            entry.add(key, value, item.lines[key])
    if isinstance(body, LocatedDict):
        for key, value in body.items():
            entry.add(key, value, body.lines[key])
    return entry


def _rename(entry: LocatedDict, old: str, new: str, value: Any) -> None:
    if entry.get(new) not in (None, value):
        raise FieldError(f"The case has {old!r} and {new!r}. Keep only one.", old)
    del entry[old]
    entry[new], entry.lines[new] = value, entry.lines[old]


def _translate(entry: LocatedDict) -> bool:
    """Rewrites other formats' keys as ours. Returns whether there is anything to answer."""
    for old, new in _OPENAI_NAMES.items():
        if entry.get(old) is not None:
            _rename(entry, old, new, entry[old])
    if isinstance(entry.get("prompt"), list):
        _translate_prompt_list(entry)
    for key in _SHAREGPT_KEYS:
        if key in entry and (entry[key] is not None or all(entry.get(k) is None for k in PROMPT_KEYS)):
            messages = messages_to_answer(key, [] if entry[key] is None else entry[key])
            if not messages:
                return False
            _rename(entry, key, "messages", messages)
    if entry.get("system") and isinstance(entry.get("messages"), list):
        entry["messages"] = [{"role": "system", "content": entry.pop("system")}, *entry["messages"]]
    return True


def _translate_prompt_list(entry: LocatedDict) -> None:
    """The completions API takes token ids, or a batch, under "prompt"."""
    prompt = entry["prompt"]
    if "model" in entry and prompt and all(isinstance(item, int) for item in prompt):
        _rename(entry, "prompt", "prompt_ids", prompt)
    elif "model" in entry and len(prompt) == 1 and isinstance(prompt[0], str):
        entry["prompt"] = prompt[0]
    else:
        raise FieldError(
            "'prompt' must be text, not a list. Give each prompt its own case. "
            "Token ids go under 'prompt_ids', and chat turns under 'messages'.",
            "prompt",
        )

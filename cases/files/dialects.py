"""Turns one item of a file into a case: our own line, an API request or a dataset's row."""

from dataclasses import dataclass, field, replace

from specparity.backends.errors import did_you_mean
from specparity.cases.case import Case
from specparity.cases.checks import FieldError, listed, shown
from specparity.cases.files.json_format import read_json
from specparity.cases.files.located import LineError, LocatedDict
from specparity.cases.files.requests import (
    ENVELOPE,
    OPENAI_NAMES,
    is_logged,
    is_responses_request,
    lift,
    rename,
    translate_body,
    translate_request,
)
from specparity.cases.files.responses_api import UnsendableError, translate_responses
from specparity.cases.files.rows import ROW_READERS
from specparity.cases.files.sharegpt import messages_to_answer
from specparity.cases.keys import CASE_KEYS, PROMPT_KEYS, check_schema, is_engine_option, mistake_in

_SHAREGPT_KEYS = ("conversations", "conversation")
# A batch file's, and a log's.
_BODY_KEYS = ("body", "request", "request_body")
_OTHER_ENDPOINTS = ("/embeddings", "/moderations", "/rerank", "/score", "/tokenize")
_API_TEMPERATURE = 1.0

PROMPT_SOURCES = (*PROMPT_KEYS, *_SHAREGPT_KEYS, "body")
FILE_KEYS = (*CASE_KEYS, *_SHAREGPT_KEYS, *OPENAI_NAMES, "body", "system")


@dataclass
class Usage:
    """What became of a file's keys."""

    ignored: list[str] = field(default_factory=list)
    #: The datasets' keys that gave a prompt.
    sources: list[str] = field(default_factory=list)
    #: The requests that cannot be sent again, as their lines by the reason.
    unsendable: dict[str, list[int]] = field(default_factory=dict)


def is_metadata(key: str, value: object) -> bool:
    """Whether a key is a dataset's own, and worth only a warning. Raises if it is a mistake."""
    if key in FILE_KEYS or key in ENVELOPE or is_engine_option(key):
        return False
    # Many datasets name their rows this way.
    if key == "prompt_id" and not isinstance(value, list):
        return True
    # Client libraries write null for each option that is not set.
    if (mistake := mistake_in(key)) and value is not None:
        raise FieldError(mistake, key)
    return True


def to_cases(item: object, line: int, usage: Usage) -> tuple[list[Case], bool]:
    """With whether it is a logged request. One with several prompts gives a case for each."""
    entry = LocatedDict()
    try:
        logged = _fill(entry, item, line)
        lift(entry, "extra_body")
        if logged and entry.get("temperature") is None:
            entry["temperature"] = _API_TEMPERATURE
        prompts = entry.get("prompt")
        if not (
            logged and isinstance(prompts, list) and all(isinstance(p, str | list) for p in prompts or [0])
        ):
            return _to_case(entry, usage), logged
        cases = [case for prompt in prompts for case in _to_case(_with_prompt(entry, prompt), usage)]
        return [
            replace(c, id=f"{c.id}-{n}") if c.id and cases[1:] else c for n, c in enumerate(cases, 1)
        ], True
    except UnsendableError as error:
        usage.unsendable.setdefault(str(error), []).append(line)
        return [], True
    except FieldError as error:
        raise LineError(entry.lines.get(error.key, line), str(error)) from None


def _with_prompt(entry: LocatedDict, prompt: object) -> LocatedDict:
    copy = LocatedDict()
    for key, value in entry.items():
        copy.add(key, prompt if key == "prompt" else value, entry.lines.get(key, entry.lines["prompt"]))
    return copy


def _to_case(entry: LocatedDict, usage: Usage) -> list[Case]:
    """None for a conversation with nothing to answer."""
    check_schema(entry.get("schema"))
    translate_request(entry)
    # Before another key is taken for the prompt, since that would hide a misspelt one.
    unused = [key for key, value in entry.items() if is_metadata(key, value)]
    if not _translate_prompt(entry, usage):
        return []
    if unused and all(entry.get(key) is None for key in PROMPT_KEYS):
        raise _no_prompt_among(unused)
    usage.ignored += [key for key in unused if key in entry] + (["body"] if entry.get("body") else [])
    usage.ignored += ["system"] if entry.get("system") else []
    return [Case.from_dict({key: value for key, value in entry.items() if key in CASE_KEYS})]


def _no_prompt_among(keys: list[str]) -> FieldError:
    suggestions = (did_you_mean(key, (*PROMPT_KEYS, "conversations", "cases")) for key in keys)
    return FieldError(
        "The case has no 'prompt', 'messages' or 'prompt_ids'. "
        f"Its other keys are {listed(map(shown, keys))}. "
        f"Rename the one that holds the prompt.{max(suggestions, key=bool)}"
    )


def _fill(entry: LocatedDict, item: object, line: int) -> bool:
    """Makes a copy that is ours to change, with a body out of its envelope. Returns whether it was logged."""
    if isinstance(item, str):
        entry.add("prompt", item, line)
        return False
    if not isinstance(item, LocatedDict):
        raise LineError(
            line, f'A case is a prompt in quotes or an object like {{"prompt": "Hello"}}, not {shown(item)}.'
        )
    has_prompt = any(item.get(key) is not None for key in PROMPT_KEYS)
    names = _BODY_KEYS[:1] if has_prompt else _BODY_KEYS
    name, body = next(((key, body) for key in names if (body := _as_body(item, key))), ("", None))
    if body is not None:
        if str(item.get("url")).endswith(_OTHER_ENDPOINTS):
            raise UnsendableError(f"{shown(item['url'])} generates no text")
        for key, value in body.items():
            entry.add(key, value, body.lines[key])
        translate_body(entry)
    for key, value in item.items():
        if body is None or key not in ("method", "url", "headers", name, *ENVELOPE):
            entry.add(key, value, item.lines[key])
    if body is None and is_responses_request(entry):
        translate_responses(entry)
        entry.setdefault("model", "")
    return body is not None or is_logged(entry)


def _as_body(item: LocatedDict, key: str) -> LocatedDict | None:
    body = item.get(key)
    if isinstance(body, str) and body.startswith('{"'):
        body = read_json(body, item.lines[key])[0]
    return body if isinstance(body, LocatedDict) else None


def _translate_prompt(entry: LocatedDict, usage: Usage) -> bool:
    """Returns whether there is anything to answer."""
    if isinstance(entry.get("prompt"), list):
        _translate_prompt_list(entry)
    has_prompt = any(entry.get(key) is not None for key in PROMPT_KEYS)
    given = [key for key in (_SHAREGPT_KEYS if has_prompt else ROW_READERS) if entry.get(key) is not None]
    empty = [] if has_prompt else [key for key in _SHAREGPT_KEYS if key in entry]
    for key in (given or empty)[:1]:
        if (prompt := ROW_READERS[key](key, entry[key], entry)) == []:
            return False
        if isinstance(prompt, str) and (entry.get("system") or "tools" in (entry.get("options") or ())):
            prompt = [{"role": "user", "content": prompt}]
        rename(entry, key, "prompt" if isinstance(prompt, str) else "messages", prompt)
        usage.sources.append(key)
    if entry.get("system") and isinstance(entry.get("messages"), list):
        entry["messages"] = [{"role": "system", "content": entry.pop("system")}, *entry["messages"]]
    return True


def _translate_prompt_list(entry: LocatedDict) -> None:
    """The completions API takes token ids, or a batch, under "prompt". Some datasets put a chat there."""
    prompt = entry["prompt"]
    if "model" in entry and prompt and all(isinstance(item, int) for item in prompt):
        rename(entry, "prompt", "prompt_ids", prompt)
    elif prompt and all(isinstance(item, dict) for item in prompt):
        rename(entry, "prompt", "messages", messages_to_answer("prompt", prompt))
    else:
        raise FieldError(
            "'prompt' must be text, not a list. Give each prompt its own case. "
            "Token ids go under 'prompt_ids', and chat turns under 'messages'.",
            "prompt",
        )

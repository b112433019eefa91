"""One request, as a user writes it."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from specparity.cases.checks import FieldError, checked, shown
from specparity.cases.keys import CASE_KEYS, PROMPT_KEYS, check_schema, unknown_key
from specparity.cases.messages import chat_messages

_FIELDS = tuple(key for key in CASE_KEYS if key != "schema")


@dataclass(frozen=True, kw_only=True)
class Case:
    """A prompt with its limits, stops and sampling. Give one of `prompt`, `messages` and `prompt_ids`.

    Lists are kept as tuples, and `stop` may be a single string. A bad value raises UsageError.
    """

    #: Empty until the case is named.
    id: str = ""
    prompt: str | None = None
    #: The only kind of prompt that gets the chat template.
    messages: Sequence[Mapping[str, Any]] | None = field(default=None, hash=False)
    prompt_ids: Sequence[int] | None = None
    #: None takes the run's default.
    max_tokens: int | None = None
    min_tokens: int = 0
    stop: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    temperature: float = 0.0
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    #: How many choices to sample.
    n: int = 1
    #: How many of the best tokens to ask back at each position.
    logprobs: int | None = None
    stream: bool = False
    #: It is sent once another request of its wave has this many tokens.
    join_after: int = 0
    #: The client aborts it once it has this many tokens, and those are compared.
    abort_after: int = 0
    #: Once it has this many tokens, the engine is made to preempt all that is running.
    preempt_after: int = 0
    #: Cases with one number run together, and waves run in order.
    wave: int = 0
    #: The engine's own request options, for both sides.
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    #: "FILE:LINE", for messages. Never part of a case file.
    origin: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        for key in _FIELDS:
            value, default = getattr(self, key), _default(key)
            if value is not default:
                check = chat_messages if key == "messages" else checked
                object.__setattr__(self, key, default if value is None else check(key, value))

        given = [key for key in PROMPT_KEYS if getattr(self, key) is not None]
        if not given:
            raise FieldError("The case has no prompt. Give it one of 'prompt', 'messages' and 'prompt_ids'.")
        if len(given) > 1:
            raise FieldError(f"The case has {' and '.join(map(repr, given))}. Keep only one.", given[-1])
        if self.prompt_ids == ():
            raise FieldError("'prompt_ids' is empty. Give at least one token id.", "prompt_ids")
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise FieldError(
                f"'min_tokens' ({self.min_tokens}) is above 'max_tokens' ({self.max_tokens}). "
                "Lower the one or raise the other.",
                "min_tokens",
            )
        if self.n > 1 and not self.temperature:
            raise FieldError("Greedy choices are all the same. Give a 'temperature', or leave out 'n'.", "n")
        if self.abort_after and (self.n > 1 or self.min_tokens > self.abort_after):
            raise FieldError(
                "'abort_after' needs one choice, and cannot be below 'min_tokens'. Leave one of them out.",
                "abort_after",
            )

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any]) -> "Case":
        """The case for one line of a case file. A null is an absent key, and an unknown key is an error."""
        if not isinstance(mapping, Mapping):
            raise FieldError(f'A case is an object like {{"prompt": "Hello"}}, not {shown(mapping)}.')
        check_schema(mapping.get("schema"))
        for key in mapping:
            if key not in CASE_KEYS:
                raise unknown_key(key)
        return cls(**{key: value for key, value in mapping.items() if key != "schema"})

    def to_dict(self) -> dict[str, Any]:
        """One line of a case file, with the defaults left out."""
        values = {key: getattr(self, key) for key in _FIELDS}
        return {
            key: deepcopy(list(value) if isinstance(value, tuple) else value)
            for key, value in values.items()
            if value != _default(key)
        }


def _default(key: str) -> object:
    return {} if key == "options" else getattr(Case, key)

"""A server's tokenizer, through its /tokenize and /detokenize."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import UsageError
from ..pieces import HALF_A_CHARACTER, split_text
from ..values import Message
from .answers import RejectedError
from .transport import Transport

TEMPLATE_OPTIONS = (
    "add_generation_prompt",
    "add_special_tokens",
    "chat_template",
    "chat_template_kwargs",
    "continue_final_message",
    "tools",
)
_ANCHOR = "a"


class RemoteTokenizer:
    def __init__(self, transport: Transport, model: str) -> None:
        """Raises RejectedError or LookupError if the server has no tokenizer in vLLM's form."""
        self._transport = transport
        self._model = model
        self._texts: dict[tuple[int, ...], str] = {}
        # Decoded after this token, a text keeps the leading space that some tokenizers drop.
        self._anchor = self._tokenize({"prompt": _ANCHOR, "add_special_tokens": False})[-1]
        self._anchor_text = self._detokenize([self._anchor])

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> list[int]:
        body = {"prompt": prompt} if isinstance(prompt, str) else {"messages": prompt}
        try:
            return self._tokenize(body | {key: options[key] for key in TEMPLATE_OPTIONS if key in options})
        except RejectedError as error:
            raise UsageError(f"The prompt cannot be tokenised: {error}") from error

    def has_chat_template(self) -> bool:
        try:
            return bool(self.encode([{"role": "user", "content": _ANCHOR}], {}))
        except UsageError:
            return False

    def pieces(self, before: Sequence[int], token_ids: Sequence[int]) -> tuple[str, ...]:
        """Most tokens cost one request in a run. Only parts of characters need their context."""
        alone = tuple(self._decode([token_id]) for token_id in token_ids)
        if len(alone) == 1 or not any(HALF_A_CHARACTER in text for text in alone):
            return alone
        return split_text(self._decode_run, (), token_ids)

    def learn(self, texts: Mapping[int, str | None]) -> None:
        """Take the texts that came with logprobs, which saves a request for each of the top choices."""
        for token_id, text in texts.items():
            if text and text.isascii():
                self._texts.setdefault((token_id,), text)

    def _decode_run(self, token_ids: list[int]) -> str:
        alone = "".join(self._decode([token_id]) for token_id in token_ids)
        return self._decode(token_ids) if HALF_A_CHARACTER in alone else alone

    def _decode(self, token_ids: list[int]) -> str:
        key = tuple(token_ids)
        if key not in self._texts:
            try:
                self._texts[key] = self._detokenize([self._anchor, *token_ids]).removeprefix(
                    self._anchor_text
                )
            except RejectedError:
                self._texts[key] = ""
        return self._texts[key]

    def _tokenize(self, body: Mapping[str, Any]) -> list[int]:
        return list(self._transport.json("/tokenize", {"model": self._model, **body})["tokens"])

    def _detokenize(self, token_ids: list[int]) -> str:
        return str(self._transport.json("/detokenize", {"model": self._model, "tokens": token_ids})["prompt"])

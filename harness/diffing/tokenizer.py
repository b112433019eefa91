"""Fills in a saved output's ids or text from a tokenizer file, with neither torch nor transformers."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from specparity.backends import Generation, UsageError, Vocabulary
from specparity.backends.errors import summarise
from specparity.backends.pieces import ready, split_text


class SavedTokenizer:
    """`name` is a tokenizer.json, a model's folder, or a name on the hub."""

    def __init__(self, name: str) -> None:
        try:
            path = _find(name, "tokenizer.json")
            loaded = Tokenizer.from_file(str(path))
            # No way of asking the library for these works in all of its releases.
            added = json.loads(path.read_bytes()).get("added_tokens") or ()
            self._tokenizer = ready(loaded)
        except Exception as error:
            raise UsageError(
                f"--tokenizer {name}: cannot load its tokenizer.json ({summarise(error)}). "
                "Give that file, its folder, or a model's name on the Hugging Face hub."
            ) from error
        self._size = max(self._tokenizer.get_vocab().values(), default=-1) + 1
        settings = _settings(name)
        eos_id = self._id_of(settings.get("eos_token"))
        special = (self._id_of(token) for token in added if token.get("special"))
        self.vocabulary = Vocabulary(
            size=self._size,
            unk_id=self._id_of(settings.get("unk_token") or getattr(loaded.model, "unk_token", None)),
            eos_ids=() if eos_id is None else (eos_id,),
            special_ids=tuple(token_id for token_id in special if token_id is not None),
        )

    def complete(self, output: Generation) -> Generation:
        token_ids = output.token_ids
        if token_ids is None:
            token_ids = tuple(self._tokenizer.encode(output.text or "", add_special_tokens=False).ids)
        pieces = split_text(self._decode, (), token_ids)
        text = "".join(pieces) if output.text is None else output.text
        return replace(output, token_ids=token_ids, pieces=pieces, text=text)

    def _decode(self, token_ids: list[int]) -> str:
        known = [token_id for token_id in token_ids if 0 <= token_id < self._size]
        return str(self._tokenizer.decode(known, skip_special_tokens=False))

    def _id_of(self, token: Any) -> int | None:
        content = token.get("content") if isinstance(token, dict) else token
        token_id: int | None = self._tokenizer.token_to_id(content) if isinstance(content, str) else None
        return token_id


def _find(name: str, file: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path if file == "tokenizer.json" else path.with_name(file)
    if path.is_dir() or path.is_absolute():
        return path / file
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, file))


def _settings(name: str) -> dict[str, Any]:
    """They only name the EOS and unk tokens, so a tokenizer without them still serves."""
    try:
        return dict(json.loads(_find(name, "tokenizer_config.json").read_bytes()))
    except Exception:
        return {}

"""Writes `script:NAME`: a checkpoint's tokenizer and chat template, and a model that recites transcripts."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import AddedToken, AutoTokenizer

from specparity.backends.checkpoint import load_options
from specparity.backends.errors import UsageError, summarise

from .names import SCRIPT_FILE
from .reciter import write_reciter
from .tokenizer import CHAT_TEMPLATE


def write_script_model(
    folder: Path, name: str, options: Mapping[str, Any], script: Mapping[str, Any]
) -> None:
    tokenizer = _load_tokenizer(name, options)
    vocabulary, template = tokenizer.get_vocab(), json.dumps(tokenizer.chat_template, ensure_ascii=False)

    def is_known(marker: str) -> bool:
        """A marker that only the template has is several tokens in the real model too."""
        return marker in vocabulary or marker in template or len(_encode(tokenizer, marker)) == 1

    def fit(form: Mapping[str, Any]) -> int:
        return sum(is_known(marker) for marker in (*form["markers"], *form["special"]) if marker.strip())

    form = max(script["formats"], key=fit)
    added = {
        marker: kind == "special"
        for kind in ("markers", "special")
        for marker in form[kind]
        # A parser looks for them all as it starts, even those that only a prompt would have.
        if not is_known(marker)
    }
    cues = {cue: False for group in script["cues"] for cue in group}
    for text, special in (added | cues).items():
        tokenizer.add_tokens([AddedToken(text, special=special, normalized=False)], special_tokens=special)
    stop = vocabulary.get(form["stop"], tokenizer.eos_token_id)
    if stop is None:
        raise UsageError(f"The tokenizer of {name} has no EOS token. Give a chat model's.")
    tokenizer.chat_template = tokenizer.chat_template or CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    plan = {
        "size": max(tokenizer.get_vocab().values()) + 1,
        "stop": stop,
        "replies": [[*_encode(tokenizer, text), stop] for text in form["texts"]],
        "cues": [tokenizer.convert_tokens_to_ids(list(group)) for group in script["cues"]],
    }
    write_reciter(folder, **plan)
    (folder / SCRIPT_FILE).write_text(json.dumps({"added": list(added), "plan": plan}), encoding="utf-8")


def write_script_drafter(folder: Path, model: str, k: int) -> None:
    plan = json.loads(Path(model, SCRIPT_FILE).read_bytes())["plan"]
    write_reciter(folder, **plan, longest_period=k + 1)
    for file in Path(model).iterdir():
        if file.is_file() and file.name != SCRIPT_FILE and not (folder / file.name).exists():
            (folder / file.name).write_bytes(file.read_bytes())


def _load_tokenizer(name: str, options: Mapping[str, Any]) -> Any:
    try:
        # A shell expands no ~ after a prefix.
        return AutoTokenizer.from_pretrained(os.path.expanduser(name), **load_options(options))  # noqa: PTH111
    except Exception as error:
        raise UsageError(
            f"The tokenizer of {name} does not load: {summarise(error)} After script: comes a name on the "
            "hub, or a folder with tokenizer files. Custom code needs --engine trust_remote_code=true."
        ) from error


def _encode(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])

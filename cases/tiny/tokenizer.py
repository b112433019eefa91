"""The tiny models' tokenizer: bytes, so that any text fits, and a few merges."""

import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PAD_ID, BOS_ID, EOS_ID, UNK_ID = range(4)
SPECIAL_TOKENS = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
# How byte-level tokenizers spell a newline and a space.
NEWLINE, SPACE = "Ċ", "Ġ"
READABLE = (NEWLINE, SPACE, *map(chr, range(ord("!"), ord("~") + 1)))
# Tokens of several characters let a stop string end inside one. These 60 round the size up to 320.
MERGES = tuple((first, second) for first in (SPACE, *"tainos") for second in "aehinorst")[:60]
BYTES = (*READABLE, *sorted(set(pre_tokenizers.ByteLevel.alphabet()) - set(READABLE)))
VOCABULARY_SIZE = len(SPECIAL_TOKENS) + len(BYTES) + len(MERGES)
UNREADABLE_IDS = range(len(SPECIAL_TOKENS) + len(READABLE), len(SPECIAL_TOKENS) + len(BYTES))

CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message['role'] }}\n{{ message['content'] }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def write_tokenizer(
    folder: Path,
    special_tokens: dict[str, str] = SPECIAL_TOKENS,
    alphabet: Sequence[str] = BYTES,
    merges: Sequence[tuple[str, str]] = MERGES,
) -> None:
    tokens = [*special_tokens.values(), *alphabet, *("".join(pair) for pair in merges)]
    tokenizer = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, list(merges)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special_tokens.values()))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "chat_template": CHAT_TEMPLATE,
        "unk_token": None,
        **special_tokens,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1), encoding="utf-8")

"""Reads which token each id stands for."""

from specparity.doctor.files import DamagedError, Files
from specparity.doctor.model import items, section

_OPAQUE = ("tokenizer.model", "spiece.model", "tiktoken.model", "qwen.tiktoken", "tekken.json")

Tokens = dict[int, str]


def read_tokens(files: Files) -> Tokens:
    """Empty where there is no tokenizer, or none in a form that we read."""
    file = "tokenizer.json"
    if tokenizer := files.read_json(file):
        vocabulary = section(tokenizer, "model").get("vocab")
    else:
        file = "vocab.json"
        vocabulary = files.read_json(file)
    if not vocabulary:
        return {}
    decoder = section(files.read_json("tokenizer_config.json"), "added_tokens_decoder")
    pairs: list[tuple[int | str, object]]
    try:
        # Unigram models list pieces with their scores, in the order of their ids.
        if isinstance(vocabulary, list):
            pairs = [(id_, piece) for id_, (piece, _) in enumerate(vocabulary)]
        else:
            pairs = [(id_, token) for token, id_ in vocabulary.items()]
        pairs += [(id_, token) for token, id_ in files.read_json("added_tokens.json").items()]
        pairs += [(added["id"], added["content"]) for added in items(tokenizer, "added_tokens")]
        pairs += [(id_, added["content"]) for id_, added in decoder.items()]
        return {int(id_): str(token) for id_, token in pairs}
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise DamagedError(files, file, "does not map tokens to ids, or its added tokens do not") from None


def shared_opaque_file(first: Files, second: Files) -> str | None:
    """SentencePiece and tiktoken files are not parsed, but equal bytes are equal tokenizers."""
    return next(
        (file for file in _OPAQUE if (data := first.read_small(file)) and data == second.read_small(file)),
        None,
    )

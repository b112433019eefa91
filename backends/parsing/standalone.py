"""What every engine's parser module shares, and the judgement. A bundle's repro.py has a copy."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from ..standalone import Json

#: The tokens of each step.
Steps = Sequence[Sequence[str]]
#: Gives the `delta` of each chunk that a client would get.
Stream = Callable[[Steps], Iterator[Json]]
MESSAGES = [{"role": "user", "content": "Hello"}]
#: If one of these is wrong a token at a time, the parser has not understood the transcript at all.
ESSENTIAL_PARTS = {"error", "calls"}


def make_tokenizer(request: Json, tokens: Sequence[str]) -> Any:
    """One that has just these tokens, the format's markers, and bytes for any other text."""
    from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    added = [*request["markers"], *request["special"], request["stop"]]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def spelt(token: str) -> str:
        return token if token in added else as_bytes.pre_tokenize_str(token)[0][0]

    vocabulary = {spelt(token): id_ for token, id_ in request["ids"].items()}
    free_ids = (id_ for id_ in range(2**32) if id_ not in request["ids"].values())
    for word in [*sorted(as_bytes.alphabet()), *map(spelt, [*added, *request["prompt"], *tokens])]:
        vocabulary.setdefault(word, next(free_ids))
    inner = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    inner.pre_tokenizer, inner.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    inner.add_tokens([AddedToken(token, normalized=False) for token in request["markers"]])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token=request["stop"], additional_special_tokens=request["special"]
    )
    tokenizer.ids_by_text = {token: vocabulary[spelt(token)] for token in [*request["prompt"], *tokens]}
    return tokenizer


def text_of(step: Sequence[str], request: Json, skip_special_tokens: bool) -> str:
    """As the engine's detokenizer gives it. The token that ends a reply has no text."""
    skipped = [request["stop"], *(request["special"] if skip_special_tokens else [])]
    return "".join(token for token in step if token not in skipped)


def reply_of(stream: Stream, steps: Steps) -> Json:
    """The chunks put together, as OpenAI's clients do it."""
    reply: Json = {"reasoning": "", "content": "", "calls": [], "error": ""}
    calls: dict[int, Json] = {}
    try:
        for delta in stream(steps):
            reply["reasoning"] += delta.get("reasoning") or ""
            reply["content"] += delta.get("content") or ""
            for part in delta.get("tool_calls") or ():
                call = calls.setdefault(part["index"], {"name": "", "arguments": ""})
                for key in call:
                    call[key] += (part.get("function") or {}).get(key) or ""
    except Exception as error:
        reply["error"] = f"{type(error).__name__}: {error}"
    return reply | {"calls": [calls[index] for index in sorted(calls)]}


def wrong_parts(right: Json, reply: Json, but: Collection[str] = ()) -> list[str]:
    """The gravest first. The layout of JSON and whitespace around a text do not count."""
    expected, found = _parts(right), _parts(reply)
    return [name for name in expected if expected[name] != found[name] and name not in but]


def _parts(reply: Json) -> Json:
    return {
        "error": reply["error"],
        "calls": [call["name"] for call in reply["calls"]],
        "arguments": [_canonical(call["arguments"]) for call in reply["calls"]],
        "reasoning": reply["reasoning"].strip(),
        "content": reply["content"].strip(),
    }


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments or "{}"), sort_keys=True)
    except ValueError:
        return arguments

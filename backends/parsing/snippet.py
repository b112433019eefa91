"""What the engines' snippets for a parser's fault share."""

from collections.abc import Sequence

from ..snippets import Snippet
from ..snippets.filling import Code, fill
from ..standalone import FILLED_IN, Json
from .standalone import Steps

STEPS = OTHERS = IDS = STOP = FUNCTIONS = FILLED_IN


def _tokens() -> None:
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    # The model's output, as the engine's steps deliver it.
    steps = STEPS
    tokens = [token for step in steps for token in step]
    others = OTHERS
    if IDS:
        vocab = {token: i for i, token in enumerate(tokens + others, 100_000)}
        vocab.update(IDS)
    else:
        vocab = {token: i for i, token in enumerate(dict.fromkeys(tokens + others))}
    backend = Tokenizer(models.BPE(vocab, merges=[], ignore_merges=True))
    backend.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=STOP)
    if FUNCTIONS:
        functions = FUNCTIONS
        tools = [{"type": "function", "function": function} for function in functions]


def body_of(request: Json) -> Json:
    """The keywords of the chat request. Its tool_choice is the default."""
    body = {key: value for key, value in request["body"].items() if value and key != "tool_choice"}
    return body | ({"tools": Code("tools")} if "tools" in body else {})


def parser_snippet(request: Json, steps: Steps, code: Code) -> Snippet:
    """`code` defines `stream(steps)`, and may use `vocab` and `tokenizer`."""
    tokens: Sequence[str] = [token for step in steps for token in step]
    known = dict.fromkeys([*request["markers"], *request["special"], *request["prompt"]])
    others = [token for token in known if token not in tokens]
    # A parser that knows ids may look a token up as a byte-level vocabulary spells it.
    ids = {
        token if token in (*tokens, *others) else token.replace(" ", "Ġ").replace("\n", "Ċ"): id_
        for token, id_ in request["ids"].items()
    }
    functions = [tool["function"] for tool in request["body"].get("tools", ())]
    return Snippet(
        models=fill(_tokens, STEPS=steps, OTHERS=others, IDS=ids, STOP=request["stop"], FUNCTIONS=functions),
        code=code,
        plain="stream([[token] for token in tokens])",
        speculative="stream(steps)",
    )

"""Whether an id means the same to the drafter as to the target."""

import re

from specparity.doctor.files import Files
from specparity.doctor.model import ModelFiles
from specparity.doctor.modules import check_shapes, modules_of
from specparity.doctor.remarks import Checked, Problem, Remarks, Unchecked
from specparity.doctor.tokens import Tokens, read_tokens, shared_opaque_file
from specparity.reporting.wording import counted, listed

# Spare ids, which later releases of one family name or renumber: Llama 3's, Gemma's, Mistral's.
_PLACEHOLDER = re.compile(
    r"[<\[].*(reserved|unused|extra|placeholder|control|special|pad|dummy)\D*\d+\W+", re.I
)
# llama.cpp allows a gap of 128. Published padding is well under 1% (Qwen2.5: 0.08%).
_PADDING_ROWS, _PADDING_SHARE = 128, 0.01
_MISMATCH_ADVICE = "Use a drafter that shares the target's tokenizer, such as a smaller model of its family."


def check_vocabulary(target: ModelFiles, tokenizer: Files, drafter: ModelFiles, *, is_head: bool) -> Remarks:
    """`tokenizer` holds the target's. A head needs none of its own."""
    ours, theirs = read_tokens(tokenizer), read_tokens(drafter.files)
    compared = True
    if ours and theirs:
        if clashes := _clashes(ours, theirs):
            message = f"The tokenizers differ at {counted(len(clashes), 'id')}: {listed(clashes)}."
            yield Problem("tokenizer_mismatch", "error", message, _MISMATCH_ADVICE)
            return
        yield from _check_coverage(ours, theirs)
    elif file := shared_opaque_file(drafter.files, tokenizer):
        yield Checked(f"The tokenizers have the same {file}.")
    else:
        compared = False
        if not is_head:
            lacking = drafter.name if ours else tokenizer.name
            yield Unchecked(f"The tokenizers: {lacking} has no tokenizer.json or vocab.json.", decisive=True)
    yield from _check_sizes(
        target.vocab_size, drafter.vocab_size, max(len(ours), len(theirs)), compared=compared
    )
    yield from _check_rows(drafter)
    if not is_head:
        yield from _check_endings(target, drafter)


def _clashes(ours: Tokens, theirs: Tokens) -> list[str]:
    ours, theirs = (
        {i: t for i, t in side.items() if not _PLACEHOLDER.fullmatch(t)} for side in (ours, theirs)
    )
    their_ids = {token: id_ for id_, token in theirs.items()}
    clashes = []
    for id_, token in sorted(ours.items()):
        if theirs.get(id_, token) != token:
            clashes.append(f"{id_} is {token!r} to the target and {theirs[id_]!r} to the drafter")
        elif id_ not in theirs and token in their_ids:
            clashes.append(f"{token!r} is {id_} to the target and {their_ids[token]} to the drafter")
    return clashes


def _check_coverage(ours: Tokens, theirs: Tokens) -> Remarks:
    yield Checked(f"The tokenizers agree on the {len(ours.keys() & theirs.keys()):,} ids that both have.")
    unknown = [repr(t) for id_, t in ours.items() if theirs.get(id_) != t and not _PLACEHOLDER.fullmatch(t)]
    if unknown:
        yield Problem(
            "unknown_tokens",
            "note" if len(unknown) <= _most_padding(len(ours)) else "warning",
            f"The drafter does not know {counted(len(unknown), 'token')} of the target: {listed(unknown)}.",
            "Expect rejections around them. If they are common in your traffic, use a drafter that has them.",
        )


def _most_padding(size: int) -> float:
    return max(_PADDING_ROWS, _PADDING_SHARE * size)


def _check_sizes(ours: int | None, theirs: int | None, tokens: int, *, compared: bool) -> Remarks:
    if not ours or not theirs:
        return
    sizes = f"vocab_size is {ours:,} in the target and {theirs:,} in the drafter"
    holds_tokens = min(ours, theirs) >= (1 - _PADDING_SHARE) * tokens
    if ours == theirs:
        yield Checked(f"Both have a vocab_size of {ours:,}.")
    elif holds_tokens and (compared or abs(ours - theirs) <= _most_padding(ours)):
        reason = "No id has two meanings, so this is" if compared else "The gap is small enough to be"
        yield Problem(
            "vocabulary_padding",
            "warning",
            f"{sizes}. {reason} padding, which does no harm where the engine allows for it.",
            "vLLM and SGLang refuse a draft model of another size: for them, pad its embedding and output "
            f"head to {ours:,} rows, or trim them. llama.cpp allows a gap of {_PADDING_ROWS}.",
        )
    else:
        yield Problem(
            "tokenizer_mismatch", "error", f"{sizes}, which padding cannot explain.", _MISMATCH_ADVICE
        )


def _check_rows(drafter: ModelFiles) -> Remarks:
    rows = {"embed_tokens": drafter.vocab_size, "lm_head": drafter.number("draft_vocab_size", "vocab_size")}
    modules = modules_of(drafter.tensors or {}).values()
    wanted = [(module, (rows[module.leaf], None)) for module in modules if module.leaf in rows]
    yield from check_shapes("vocabulary_size", wanted, f"by the config of {drafter.name}")


def _check_endings(target: ModelFiles, drafter: ModelFiles) -> Remarks:
    for key in ("bos_token_id", "eos_token_id"):
        ours, theirs = _ids(target, key), _ids(drafter, key)
        if ours and theirs and ours.isdisjoint(theirs):
            yield Problem(
                "special_ids",
                "note",
                f"{key} is {sorted(ours)} in the target and {sorted(theirs)} in the drafter.",
                "This is usual between a base and a chat model. A drafter tuned like the target does better.",
            )


def _ids(model: ModelFiles, key: str) -> set[int]:
    values = model.settings.get(key), model.files.read_json("generation_config.json").get(key)
    return {
        id_ for value in values for id_ in (value if isinstance(value, list) else [value]) if type(id_) is int
    }

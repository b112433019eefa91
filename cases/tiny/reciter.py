"""A one-layer Llama that recites the reply whose cue is in its prompt. Its weights are set, not trained.

Each token has a code of signs. Attention heads fetch the codes of the last tokens and of the cues. For each
token of each reply, one neuron fires on exactly those codes, and writes the next token's id. So it takes no
time to build, and works under any chat template. With no cue, it says noise that follows the last tokens.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from .weights import unit_noise

CONTEXT = 2048
_HEAD = 64
# So large that the slowest rotary pairs do not turn within the context, and can match a cue anywhere in it.
_THETA = 1e8
_TURNING_PAIRS = 16
# A head's target then scores at least 27 nats above any other token.
_SHARPNESS = 40.0 * _HEAD**0.5
_GATE, _LOUDNESS = 16.0, 2.0
_NOISY_HEADS = 3
# Of the noise. A drafter's then differs from the model's in about one token of four.
_DRAFTER_ERROR = 0.08


class _Rule(NamedTuple):
    """It adds the id of one token to the output, and takes that of another out."""

    #: The newest last.
    context: Sequence[int]
    #: Of the first few kinds, one each.
    cues: Sequence[int]
    write: int
    erase: int | None


def write_reciter(
    folder: Path,
    size: int,
    stop: int,
    replies: Sequence[Sequence[int]],
    cues: Sequence[Sequence[int]],
    longest_period: int = 0,
) -> None:
    """`cues` are ids: one for each reply, for each period from 2, and for each phase from 0.

    With a `longest_period` it is a drafter. It is wrong at the positions that the last two cues name.
    """
    window = _window(replies)
    known = sorted({token for tokens in (*replies, *cues) for token in tokens})
    rules = list(_rules(replies, cues, window, longest_period))
    layout = _Layout(size, known, window, cues)
    config = LlamaConfig(
        vocab_size=size,
        hidden_size=layout.width,
        intermediate_size=-(-len(rules) // _HEAD) * _HEAD,
        num_hidden_layers=1,
        num_attention_heads=layout.heads,
        num_key_value_heads=1,
        head_dim=_HEAD,
        max_position_embeddings=CONTEXT,
        rope_theta=_THETA,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=stop,
    )
    model = LlamaForCausalLM(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        (layer,) = model.model.layers
        model.model.embed_tokens.weight[:, : layout.embedded] = layout.embedding
        layer.input_layernorm.weight.fill_((layout.embedded / layout.width) ** 0.5)
        layer.post_attention_layernorm.weight.fill_(1.0)
        model.model.norm.weight[layout.ids] = _LOUDNESS
        _set_attention(layer.self_attn, layout, _DRAFTER_ERROR if longest_period else 0.0)
        _set_neurons(layer.mlp, layout, rules)
    model.to(torch.bfloat16).save_pretrained(folder)


def _window(replies: Sequence[Sequence[int]]) -> int:
    """Enough tokens to tell a reply's positions apart, and two more for the end of a prompt."""

    def repeats(reply: Sequence[int], length: int) -> bool:
        runs = [tuple(reply[start : start + length]) for start in range(len(reply) - length)]
        return len(set(runs)) < len(runs)

    length = _NOISY_HEADS
    while any(repeats(reply, length) for reply in replies):
        length += 1
    return length + 2


def _rules(
    replies: Sequence[Sequence[int]], cues: Sequence[Sequence[int]], window: int, longest_period: int
) -> Iterator[_Rule]:
    for cue, reply in zip(cues[0], replies, strict=True):
        for position, token in enumerate(reply):
            context = reply[max(position - window, 0) : position]
            # The rules for the start of a reply are short, so they fire again where that start recurs.
            starts = [n for n in range(len(context)) if reply[:n] == context[len(context) - n :]]
            yield _Rule(context, [cue], token, reply[starts[-1]] if starts else None)
            wrong = next(other for other in reversed(reply[:-1]) if other != token)
            for period, period_cue in enumerate(cues[1][: max(longest_period - 1, 0)], start=2):
                # The first token is never drafted, and its rule always fires.
                if position:
                    yield _Rule(context, [cue, period_cue, cues[2][position % period]], wrong, token)


class _Layout:
    """Of the hidden state: a constant, a flag for each kind of cue, the id, and the codes."""

    def __init__(self, size: int, known: Sequence[int], window: int, cues: Sequence[Sequence[int]]) -> None:
        self.window, self.kinds = window, len(cues)
        self.heads = window - 1 + self.kinds
        # Tokens that no rule names share the code 0.
        numbers = torch.zeros(size, dtype=torch.long)
        numbers[list(known)] = torch.arange(1, len(known) + 1)
        self.id_signs, self.codes = _signs(torch.arange(size)), _signs(numbers)
        flags = -torch.ones(size, self.kinds)
        for kind, group in enumerate(cues):
            flags[list(group), kind] = 1.0
        self.embedding = torch.cat([torch.ones(size, 1), flags, self.id_signs, self.codes], dim=1)
        self.embedded, self.bits = self.embedding.shape[1], self.codes.shape[1]
        self.ids = slice(1 + self.kinds, self.embedded - self.bits)
        # Two constants that a head fetches. In half precision they are then rounded as the codes are.
        self.threshold = self.slot(self.heads).stop
        # transformers wants a multiple of the heads, and kernels one of 8.
        self.width = -(-(self.threshold + 2) // (8 * self.heads)) * 8 * self.heads

    def slot(self, number: int) -> slice:
        """0 is the token's own code. The tokens before it follow, and then the cues."""
        return slice(self.embedded + (number - 1) * self.bits, self.embedded + number * self.bits)


def _signs(numbers: Any) -> Any:
    bits = torch.arange(int(numbers.max()).bit_length())
    return (numbers[:, None] >> bits & 1) * 2.0 - 1.0


def _set_attention(attention: Any, layout: _Layout, error: float) -> None:
    half, id_bits = _HEAD // 2, layout.id_signs.shape[1]
    speeds = _THETA ** (-torch.arange(_TURNING_PAIRS) / half)
    queries = attention.q_proj.weight.view(layout.heads, _HEAD, -1)
    outputs = attention.o_proj.weight.view(-1, layout.heads, _HEAD)
    attention.k_proj.weight[:_TURNING_PAIRS, 0] = 1.0
    attention.v_proj.weight[: id_bits + layout.bits, layout.ids.start : layout.embedded].fill_diagonal_(1.0)
    attention.v_proj.weight[-1, 0] = 1.0
    outputs[layout.threshold : layout.threshold + 2, 0, -1] = 1.0
    for head in range(layout.heads):
        outputs[layout.slot(head + 1), head, id_bits : id_bits + layout.bits] = torch.eye(layout.bits)
        if (kind := head + 1 - layout.window) >= 0:
            attention.k_proj.weight[half - 1 - kind, 1 + kind] = 1.0
            queries[head, half - 1 - kind, 0] = _SHARPNESS
        else:
            # Turned back by so many positions, the query lines up with the key there alone.
            queries[head, :_TURNING_PAIRS, 0] = _SHARPNESS * torch.cos((head + 1) * speeds)
            queries[head, half : half + _TURNING_PAIRS, 0] = -_SHARPNESS * torch.sin((head + 1) * speeds)
        if head < _NOISY_HEADS:
            shared, own = (unit_noise(str(head), (id_bits, id_bits), seed) for seed in (0, 1))
            outputs[layout.ids, head, :id_bits] = (shared + error * own) / id_bits**0.5


def _set_neurons(mlp: Any, layout: _Layout, rules: Sequence[_Rule]) -> None:
    for neuron, rule in enumerate(rules):
        gate = mlp.gate_proj.weight[neuron]
        wanted = [*enumerate(reversed(rule.context)), *enumerate(rule.cues, start=layout.window)]
        for number, token in wanted:
            gate[layout.slot(number)] = _GATE * layout.codes[token]
        # One wrong sign shuts the gate. In two parts, the threshold is exact in bfloat16.
        high, low = divmod(len(wanted) * layout.bits - 1, 16)
        gate[layout.threshold], gate[layout.threshold + 1] = -_GATE * 16 * high, -_GATE * low
        erased = 0 if rule.erase is None else layout.id_signs[rule.erase]
        mlp.down_proj.weight[layout.ids, neuron] = layout.id_signs[rule.write] - erased
    mlp.up_proj.weight[:, 0] = 1.0

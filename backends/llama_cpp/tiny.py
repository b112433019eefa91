"""Writes `tiny:ARCH` as a GGUF file, with numpy alone."""

import math
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy

from ..errors import UsageError, did_you_mean

Shapes = Mapping[str, tuple[int, ...]]

# With it, outputs are mostly long, and a few end in an EOS.
SEED = 0
# Rows are multiples of 32, the block of a quantised type. The context holds the built-in prompts.
WIDTH, INNER, HEAD, LAYERS, CONTEXT = 64, 128, 32, 4, 1024
STATE, RANK, KERNEL = 16, 32, 4
_ATTENTION = {
    "feed_forward_length": INNER,
    "attention.head_count": WIDTH // HEAD,
    "attention.head_count_kv": 1,
}
_LLAMA: Shapes = {
    "attn_norm.weight": (WIDTH,),
    "attn_q.weight": (WIDTH, WIDTH),
    "attn_k.weight": (HEAD, WIDTH),
    "attn_v.weight": (HEAD, WIDTH),
    "attn_output.weight": (WIDTH, WIDTH),
    "ffn_norm.weight": (WIDTH,),
    "ffn_gate.weight": (INNER, WIDTH),
    "ffn_up.weight": (INNER, WIDTH),
    "ffn_down.weight": (WIDTH, INNER),
}
_MAMBA: Shapes = {
    "attn_norm.weight": (WIDTH,),
    "ssm_in.weight": (2 * INNER, WIDTH),
    "ssm_conv1d.weight": (INNER, KERNEL),
    "ssm_conv1d.bias": (INNER,),
    "ssm_x.weight": (RANK + 2 * STATE, INNER),
    "ssm_dt.weight": (INNER, RANK),
    "ssm_dt.bias": (INNER,),
    "ssm_a": (INNER, STATE),
    "ssm_d": (INNER,),
    "ssm_out.weight": (WIDTH, INNER),
}
_RECURRENCE = {
    "ssm.conv_kernel": KERNEL,
    "ssm.inner_size": INNER,
    "ssm.state_size": STATE,
    "ssm.time_step_rank": RANK,
}
#: Settings, and the tensors of a layer. llama.cpp rolls a cache back in place, and a state from a copy.
_ARCHITECTURES = {"llama": (_ATTENTION, _LLAMA), "mamba": (_RECURRENCE, _MAMBA)}
_TYPES = ("f32", "f16", "q8_0", "q4_0")

_SPECIAL = ("<pad>", "<s>", "</s>", "<unk>")
_READABLE = ("\n", "▁", *map(chr, range(ord("!"), ord("~") + 1)))
# Tokens of several characters let a stop string end inside one.
_PAIRS = tuple(first + second for first in "▁tainos" for second in "aehinorst")[:60]
_BYTES = tuple(f"<0x{byte:02X}>" for byte in range(256))
_TOKENS = (*_SPECIAL, *_READABLE, *_PAIRS, *_BYTES)
_CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message['role'] }}\n{{ message['content'] }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def write_tiny_model(path: Path, name: str) -> None:
    """`name` is an architecture, perhaps with a type: llama, llama-q4_0."""
    architecture, _, kind = name.lower().partition("-")
    if architecture not in _ARCHITECTURES or kind not in ("", *_TYPES):
        names = [*_ARCHITECTURES, *(f"{known}-{kind}" for known in _ARCHITECTURES for kind in _TYPES)]
        raise UsageError(
            f"The llama-cpp backend has no tiny:{name}.{did_you_mean(name, names)} It has "
            f"{' and '.join(_ARCHITECTURES)}, alone or with -{', -'.join(_TYPES)}."
        )
    settings, layer = _ARCHITECTURES[architecture]
    writer = gguf.GGUFWriter(path, architecture)
    sizes = {"context_length": CONTEXT, "embedding_length": WIDTH, "block_count": LAYERS}
    for key, value in (sizes | settings).items():
        writer.add_uint32(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    _add_tokenizer(writer)
    for tensor, weights in _tensors(layer):
        is_matrix = weights.ndim > 1 and weights.shape[-1] % HEAD == 0
        stored = gguf.GGMLQuantizationType[kind.upper() if kind and is_matrix else "F32"]
        writer.add_tensor(tensor, gguf.quantize(weights, stored), raw_dtype=stored)
    finish(writer)


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: Any) -> None:
    kind = gguf.TokenType
    kinds = {**dict.fromkeys(_SPECIAL, kind.CONTROL), **dict.fromkeys(_BYTES, kind.BYTE)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_TOKENS)
    writer.add_token_types([kinds.get(token, kind.NORMAL) for token in _TOKENS])
    writer.add_bos_token_id(_TOKENS.index("<s>"))
    writer.add_eos_token_id(_TOKENS.index("</s>"))
    writer.add_unk_token_id(_TOKENS.index("<unk>"))
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(_CHAT_TEMPLATE)


def _tensors(layer: Shapes) -> Iterator[tuple[str, Any]]:
    shapes = {
        "token_embd.weight": (len(_TOKENS), WIDTH),
        "output_norm.weight": (WIDTH,),
        "output.weight": (len(_TOKENS), WIDTH),
        **{f"blk.{index}.{name}": shape for index in range(LAYERS) for name, shape in layer.items()},
    }
    for name, shape in shapes.items():
        mean, deviation = _distribution(name, shape)
        # RandomState is the stream that numpy promises never to change.
        weights = numpy.random.RandomState([SEED, zlib.crc32(name.encode())]).uniform(-1, 1, shape)
        weights = mean + deviation * math.sqrt(3) * weights
        if name == "output.weight":
            # Stray bytes and special tokens are symptoms, so a healthy model should not emit them.
            weights[[_TOKENS.index(token) for token in (*_SPECIAL, *_BYTES) if token != "</s>"]] = 0
        yield name, weights.astype(numpy.float32)


def _distribution(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """The mean and the deviation. The usual ones give flat logits, where no cache fault shows."""
    if name.endswith("ssm_a"):
        # A state that decays slowly enough to matter.
        return -0.15, 0.05
    if len(shape) == 1:
        return (0.0 if name.endswith("bias") else 1.0), 0.1
    if name == "token_embd.weight":
        # The last token then decides often enough for n-gram drafts to be right at times.
        return 0.0, 2.0
    sharpened = name == "output.weight" or name.endswith("attn_q.weight")
    return 0.0, (3.0 if sharpened else 1.0) / math.sqrt(shape[-1])

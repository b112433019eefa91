"""Spoils checkpoints as quantisers have. It runs under the engine's interpreter, which has torch.

python spoilt_checkpoints.py zero_mtp MODEL OUT
python spoilt_checkpoints.py rotate MODEL EAGLE3_HEAD OUT
"""

import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

WEIGHTS = "model.safetensors"
EMBEDDING = "model.embed_tokens.weight"
# The layers that read the residual stream, by the norm before them, and those that write to it.
READERS = {
    "input_layernorm": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "post_attention_layernorm": ("mlp.gate_proj", "mlp.up_proj"),
}
WRITERS = ("o_proj.weight", "down_proj.weight")


def copy_with(source, folder, tensors):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns(WEIGHTS))
    compact = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(compact, folder / WEIGHTS, metadata={"format": "pt"})


def zero_mtp(model, out):
    tensors = load_file(model / WEIGHTS)
    copy_with(model, out, {name: tensor * (".mtp_layers." not in name) for name, tensor in tensors.items()})


def rotate(model, head, out):
    """Writes `target`, whose hidden states are rotated, with the head as it was and as it should be."""
    tensors = load_file(model / WEIGHTS)
    width = tensors[EMBEDDING].shape[1]
    rotation = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0))).Q
    copy_with(model, out / "target", rotated(tensors, rotation))
    ids = torch.arange(5, 50)[None]
    logits = [AutoModelForCausalLM.from_pretrained(path)(ids).logits for path in (model, out / "target")]
    torch.testing.assert_close(*logits, atol=1e-3, rtol=0)

    # With an embedding of its own, only `fc` sees the target's basis.
    drafter = load_file(head / WEIGHTS) | {"embed_tokens.weight": tensors[EMBEDDING]}
    copy_with(head, out / "head", drafter)
    combine = drafter["fc.weight"].float() @ torch.block_diag(rotation, rotation, rotation)
    copy_with(head, out / "rotated-head", drafter | {"fc.weight": combine})


def rotated(tensors, rotation):
    """As in QuaRot: an RMS norm with weights of one commutes with a rotation, so they are folded away."""
    result = {
        name: rotation.T @ value if name.endswith(WRITERS) else value for name, value in tensors.items()
    }
    result[EMBEDDING] = tensors[EMBEDDING] @ rotation
    readers = {"model.norm.weight": ["lm_head.weight"]}
    for name in tensors:
        layer, _, norm = name.removesuffix(".weight").rpartition(".")
        if norm in READERS:
            readers[name] = [f"{layer}.{reader}.weight" for reader in READERS[norm]]
    for norm, names in readers.items():
        result |= {name: tensors[name] * tensors[norm] @ rotation for name in names}
        result[norm] = torch.ones_like(tensors[norm])
    return result


if __name__ == "__main__":
    {"zero_mtp": zero_mtp, "rotate": rotate}[sys.argv[1]](*map(Path, sys.argv[2:]))

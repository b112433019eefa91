"""Checkpoints in published layouts, as sparse files."""

import json
import math
import struct

import pytest

from specparity.doctor.report import examine
from specparity.specs import parse_spec

BYTES = {"BF16": 2, "F32": 4, "I64": 8, "I32": 4, "F8_E4M3": 1, "U8": 1, "BOOL": 1}


class Checkpoints:
    """A tensor is a shape, for BF16, or (dtype, shape), or (dtype, shape, its first bytes)."""

    def __init__(self, root):
        self.root = root

    def write(self, name, tensors, tokens=None, files=None, shards=1, **config):
        folder = self.root / name
        folder.mkdir(parents=True)
        sizes = {
            "hidden_size": 64,
            "num_hidden_layers": 8,
            "vocab_size": 1000,
            "max_position_embeddings": 4096,
        }
        documents = {"config.json": {"model_type": "llama", **sizes, **config}, **(files or {})}
        if tokens:
            documents["tokenizer.json"] = {"model": {"vocab": {token: i for i, token in enumerate(tokens)}}}
        if shards > 1:
            names = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
            index = {tensor: names[i % shards] for i, tensor in enumerate(tensors)}
            documents["model.safetensors.index.json"] = {"weight_map": index}
            for file in names:
                self.safetensors(folder / file, {key: tensors[key] for key in index if index[key] == file})
        elif tensors:
            self.safetensors(folder / "model.safetensors", tensors)
        for file, document in documents.items():
            (folder / file).write_text(json.dumps(document))
        return folder

    def safetensors(self, path, tensors):
        header, contents, end = {"__metadata__": {"format": "pt"}}, {}, 0
        for name, tensor in tensors.items():
            dtype, shape, *data = ("BF16", tensor) if isinstance(tensor, list) else tensor
            start, end = end, end + math.prod(shape) * BYTES[dtype]
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
            contents[start] = data[0] if data else b"\1"
        text = json.dumps(header).encode()
        with path.open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for start, data in contents.items():
                file.seek(8 + len(text) + start)
                file.write(data)
            file.truncate(8 + len(text) + end)

    def layer(self, prefix, inputs=64, experts=0):
        attention = {f"self_attn.{part}_proj": [64, 64 if part == "o" else inputs] for part in "qkvo"}
        owners = [f"mlp.experts.{i}" for i in range(experts)] or ["mlp"]
        mlp = {f"{owner}.{part}_proj": [64, 64] for owner in owners for part in ("gate", "up", "down")}
        router = {"mlp.gate": [experts, 64]} if experts else {}
        norms = {"input_layernorm": [64], "post_attention_layernorm": [64]}
        return {f"{prefix}{name}.weight": shape for name, shape in (attention | mlp | router | norms).items()}

    def trunk(self, rows=1000, experts=0):
        ends = {
            "model.embed_tokens.weight": [rows, 64],
            "lm_head.weight": [rows, 64],
            "model.norm.weight": [64],
        }
        return ends | self.layer("model.layers.7.", experts=experts)

    def model(self, name="target", rows=1000, tokens=None, **config):
        tokens = [f"t{i}" for i in range(990)] if tokens is None else tokens
        return self.write(name, self.trunk(rows), tokens, vocab_size=rows, **config)

    @staticmethod
    def integers(values, dtype="I64"):
        return dtype, [len(values)], struct.pack(f"<{len(values)}{'q' if dtype == 'I64' else 'B'}", *values)


class Answer(dict):
    """The doctor's JSON."""

    @property
    def summary(self):
        return self["outcome"], *(finding["kind"] for finding in self["findings"])

    def says(self, key="findings"):
        return " ".join(entry["message"] for entry in self[key])


@pytest.fixture
def make(tmp_path):
    return Checkpoints(tmp_path)


@pytest.fixture
def doctor():
    def ask(model, *specs, **options):
        labels = [json.dumps(spec, default=str) if isinstance(spec, dict) else spec for spec in specs]
        return Answer(examine(str(model), {label: parse_spec(label) for label in labels}, options).to_dict())

    return ask

"""Whatever is done to a checkpoint's files, the doctor gives an answer or a UsageError."""

import contextlib
import json
import struct

from hypothesis import given
from hypothesis import strategies as st

from specparity.backends import UsageError
from support.mutations import mutated_json, seeded

CONFIG = {
    "model_type": "deepseek_v3",
    "architectures": ["DeepseekV3ForCausalLM"],
    "num_nextn_predict_layers": 1,
    "draft_vocab_size": 4,
    "target_hidden_size": 64,
    "eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 3, 4], "use_aux_hidden_state": True},
    "medusa_num_heads": 2,
    "medusa_num_layers": 1,
    "eos_token_id": [2],
    "rope_theta": 1e4,
    "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024},
    "quantization_config": {
        "quant_method": "compressed-tensors",
        "ignore": ["re:.*gate$", "lm_head"],
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": {"num_bits": 8}}},
    },
}


def test_any_damage_gives_an_answer_or_a_usage_error(make, doctor):
    tensors = {
        "model.layers.8.eh_proj.weight": [64, 128],
        "model.layers.8.enorm.weight": [64],
        "midlayer.self_attn.q_proj.weight": [64, 128],
        "0.0.linear.weight": [64, 64],
        "fc.weight": [64, 192],
        "lm_head.weight": [4, 64],
        "d2t": make.integers([0, 1, 2, 3]),
    }
    files = {
        "tokenizer.json": {"model": {"vocab": {"a": 0, "b": 1}}, "added_tokens": [{"id": 2, "content": "c"}]},
        "tokenizer_config.json": {"added_tokens_decoder": {"2": {"content": "c"}}},
        "model.safetensors.index.json": {"weight_map": {"fc.weight": "model.safetensors"}},
    }
    damaged, sound = (make.write(name, tensors, files=files, **CONFIG) for name in ("damaged", "sound"))
    originals = {path.name: path.read_bytes() for path in damaged.iterdir()}
    weights = originals["model.safetensors"]
    end = 8 + int.from_bytes(weights[:8], "little")
    documents = files | {"config.json": json.loads(originals["config.json"])}
    documents["model.safetensors"] = json.loads(weights[8:end])
    changes = {name: st.tuples(st.just(name), mutated_json(document)) for name, document in documents.items()}

    @seeded(50)
    @given(st.one_of(*changes.values()))
    def check(change):
        name, data = change[0], change[1].encode()
        if name == "model.safetensors":
            data = struct.pack("<Q", len(data)) + data + weights[end:]
        for file, content in (originals | {name: data}).items():
            (damaged / file).write_bytes(content)
        for target, drafter in ((damaged, sound), (sound, damaged)):
            specs = [f"{method}:model={drafter}" for method in ("draft", "eagle", "eagle3", "medusa", "mtp")]
            with contextlib.suppress(UsageError):
                answer = doctor(target, "mtp", *specs)
                errors = [finding for finding in answer["findings"] if finding["severity"] == "error"]
                assert (answer["outcome"] == "fail") == bool(errors)

    check()

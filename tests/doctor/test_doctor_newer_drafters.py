"""DFlash and DSpark heads, assistant drafters, AutoRound, and kinds that we do not know."""

import pytest

DFLASH = {"dflash_config": {"target_layer_ids": [1, 4, 7], "mask_token_id": 999}, "num_target_layers": 8}


def dflash(make, fc=(64, 192), **config):
    tensors = make.layer("layers.0.") | {"hidden_norm.weight": [64]} | ({"fc.weight": list(fc)} if fc else {})
    return make.write("head", tensors, **({"num_hidden_layers": 1, "block_size": 8} | DFLASH | config))


@pytest.mark.parametrize(
    ("change", "summary"),
    [
        ({}, ("pass",)),
        ({"dflash_config": {}, "aux_hidden_state_layer_ids": [2, 5, 8]}, ("pass",)),
        (
            {"dflash_config": {}, "target_layer_ids": [1, 4, 7], "architectures": ["Qwen3DSparkModel"]},
            ("pass",),
        ),
        ({"dflash_config": {"target_layer_ids": [1, 4, 8]}}, ("fail", "auxiliary_states")),
        ({"dflash_config": {"target_layer_ids": [1, 4, 4]}}, ("fail", "auxiliary_states")),
        ({"num_target_layers": 6}, ("fail", "auxiliary_states")),
        ({"dflash_config": {"target_layer_ids": [1, 4]}}, ("fail", "head_width")),
        ({"dflash_config": DFLASH["dflash_config"] | {"mask_token_id": 1000}}, ("fail", "mask_token")),
        ({"block_size": 4}, ("pass", "block_size")),
        ({"fc": None}, ("fail", "head_missing")),
    ],
)
def test_dflash(make, doctor, change, summary):
    assert doctor(make.model(), f"dflash:model={dflash(make, **change)},k=7").summary == summary


def test_a_dflash_head_is_told_from_its_files(make, doctor):
    answer = doctor(make.model(), f"eagle3:model={dflash(make)}")
    assert answer.summary == ("fail", "wrong_method")
    assert "as a DFlash head, going by its files" in answer.says("read")


@pytest.mark.parametrize("method", [None, "mtp", "draft_model"])
@pytest.mark.parametrize(
    ("change", "summary"),
    [
        ({}, ("pass",)),
        ({"pre_projection.weight": [16, 64]}, ("fail", "head_width")),
        ({"post_projection.weight": None}, ("fail", "head_missing")),
        ({"pre_projection.weight": ("BF16", [16, 128], b"\0")}, ("fail", "zeroed_head")),
    ],
)
def test_an_assistant(make, doctor, method, change, summary):
    tensors = {
        "pre_projection.weight": [16, 128],
        "post_projection.weight": [64, 16],
        "model.embed_tokens.weight": [1000, 16],
        **make.layer("model.layers.0."),
    }
    kept = {name: tensor for name, tensor in (tensors | change).items() if tensor}
    head = make.write("head", kept, model_type="gemma4_assistant", hidden_size=16, backbone_hidden_size=64)
    assert doctor(make.model(), {"model": head} | ({"method": method} if method else {})).summary == summary


def test_a_head_of_an_unknown_kind_is_not_taken_for_a_draft_model(make, doctor):
    target, head = make.model(), make.model("head", target_hidden_size=48)
    answer = doctor(target, {"model": head})
    assert answer.summary == ("inconclusive",)
    assert "name the method" in answer.says("unchecked")
    assert doctor(target, f"draft:model={head}").summary == ("pass",)


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ({"block_name_to_quantize": "model.layers"}, "pass"),
        ({"block_name_to_quantize": "model.layers,mtp.layers"}, "fail"),
        ({"to_quant_block_names": [["mtp.layers.0"]]}, "fail"),
        ({}, "fail"),
        ({"extra_config": {"*": {}, ".*mtp.*": {"bits": 16}}}, "pass"),
        ({"block_name_to_quantize": ["model.layers"], "extra_config": {"mtp.fc": {"bits": 8}}}, "fail"),
        ({"quant_method": "new"}, "inconclusive"),
    ],
)
def test_a_full_precision_head_under_auto_round(make, doctor, settings, outcome):
    norms = {f"mtp.{name}.weight": [64] for name in ("norm", "pre_fc_norm_hidden", "pre_fc_norm_embedding")}
    tensors = make.trunk() | make.layer("mtp.layers.0.") | norms | {"mtp.fc.weight": [64, 128]}
    config = {"quant_method": "auto-round", "bits": 4} | settings
    target = make.write("target", tensors, model_type="qwen3_5", quantization_config=config)
    assert doctor(target, "mtp")["outcome"] == outcome

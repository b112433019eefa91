import pytest

QWEN = {"model_type": "qwen3_5", "text_config": {"mtp_num_hidden_layers": 1}}
ONE = {"num_nextn_predict_layers": 1}
QWEN_HEAD = ("mtp.layers.0.", "mtp.", "fc pre_fc_norm_embedding pre_fc_norm_hidden norm")
DEEPSEEK_HEAD = ("model.layers.8.", None, "eh_proj enorm hnorm shared_head.norm")
FAMILIES = {
    "qwen3.5": (QWEN, *QWEN_HEAD),
    "qwen3-next": ({"model_type": "qwen3_next"}, *QWEN_HEAD),
    "deepseek": ({"model_type": "deepseek_v3", **ONE}, *DEEPSEEK_HEAD),
    "glm": ({"model_type": "glm4_moe", **ONE}, *DEEPSEEK_HEAD),
    "mimo": (
        {"architectures": ["MiMoForCausalLM"], **ONE},
        *("model.mtp_layers.0.", None, "input_proj token_layernorm hidden_layernorm final_layernorm"),
    ),
    "mimo-v2": (
        {"model_type": "mimo_v2_flash"},
        *("model.mtp.layers.0.", None, "eh_proj enorm hnorm pre_mlp_layernorm final_layernorm"),
    ),
    "ernie": (
        {"model_type": "ernie4_5_moe", **ONE},
        *("model.mtp_block.0.", "model.mtp_", "linear_proj.0 emb_norm.0 hidden_norm.0"),
    ),
}
FP8 = {"weight": ("F8_E4M3", [64, 64]), "weight_scale_inv": ("F32", [1, 1])}
GPTQ = {"qweight": ("I32", [8, 64]), "scales": [1, 64]}
PACKED = {"weight_packed": ("I32", [64, 8]), "weight_scale": [64, 1]}
LINEAR = {
    "quant_method": "compressed-tensors",
    "config_groups": {"g": {"targets": ["Linear"], "weights": {"n": 4}}},
}


def head_of(make, family, experts=0):
    _, layer, prefix, parts = FAMILIES[family]
    joiner, *norms = (f"{prefix or layer}{part}.weight" for part in parts.split())
    return {joiner: [64, 128]} | {norm: [64] for norm in norms} | make.layer(layer, experts=experts)


def write(make, family, head, name="model", experts=0, **config):
    return make.write(name, make.trunk(experts=experts) | head, shards=2, **FAMILIES[family][0] | config)


def quantised(head, parts, keep="eh_proj"):
    linear = [name for name in head if name.endswith(("proj.weight", "fc.weight")) and keep not in name]
    stored = {name.removesuffix("weight") + part: tensor for name in linear for part, tensor in parts.items()}
    return {name: tensor for name, tensor in head.items() if name not in linear} | stored


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_whole_and_with_any_one_part_lost(make, doctor, family):
    head = head_of(make, family)
    healthy = doctor(write(make, family, head))
    assert healthy.summary == ("pass",)
    assert "is complete" in healthy.says("checked")
    assert doctor(write(make, family, {}, "bare"), "mtp").summary == ("fail", "mtp_missing")
    for lost in (name for name in head if "post_attention" not in name):
        model = write(make, family, {name: head[name] for name in head if name != lost}, lost)
        assert doctor(model).summary == ("fail", "mtp_missing"), lost


@pytest.mark.parametrize(
    "specs", [(), ("mtp",), ({"method": "qwen3_next_mtp", "num_speculative_tokens": 2},), ({"k": 1},)]
)
def test_a_declared_head_is_checked_however_it_is_asked_for(make, doctor, specs):
    assert doctor(write(make, "qwen3.5", {}), *specs).summary == ("fail", "mtp_missing")


def test_a_head_that_nobody_declared_or_asked_for_is_no_failure(make, doctor):
    assert doctor(write(make, "qwen3-next", {})).summary == ("pass", "mtp_missing")
    assert doctor(write(make, "qwen3.5", {}, "lost"), "ngram").summary == ("pass",)
    assert doctor(write(make, "glm", {}, "none", num_nextn_predict_layers=0)).summary == ("pass",)
    assert doctor(make.model(), "mtp").summary == ("fail", "mtp_missing")


def test_the_count_of_layers(make, doctor):
    for count, kind in ((0, "mtp_undeclared"), (2, "mtp_missing"), (10**12, "mtp_missing")):
        model = write(make, "glm", head_of(make, "glm"), str(count), num_nextn_predict_layers=count)
        assert doctor(model, "mtp").summary == ("fail", kind)


@pytest.mark.parametrize(("experts", "outcome"), [(4, "pass"), (3, "fail"), (0, "fail")])
def test_lost_experts(make, doctor, experts, outcome):
    assert doctor(write(make, "glm", head_of(make, "glm", experts), experts=4))["outcome"] == outcome


def test_experts_may_be_stacked_on_one_side(make, doctor):
    head = {name: shape for name, shape in head_of(make, "qwen3.5", 4).items() if "experts" not in name}
    head |= {f"mtp.layers.0.mlp.experts.{name}": [4, 64, 64] for name in ("gate_up_proj", "down_proj")}
    assert doctor(write(make, "qwen3.5", head, experts=4)).summary == ("pass",)


def test_a_head_in_a_file_that_the_index_does_not_name(make, doctor):
    model = write(make, "qwen3.5", {})
    make.safetensors(model / "mtp.safetensors", head_of(make, "qwen3.5"))
    assert "in mtp.safetensors, which" in doctor(model).says()


def test_a_head_exported_on_its_own(make, doctor):
    head = {name.replace(".8.", ".0."): shape for name, shape in head_of(make, "deepseek").items()}
    config = {"model_type": "deepseek_v3", "architectures": ["DeepseekV3ForCausalLMNextN"], **ONE}
    alone = make.write("nextn", head, num_hidden_layers=1, **config)
    assert doctor(make.model(), f"mtp:model={alone}").summary == ("pass",)
    assert doctor(make.model("wide", hidden_size=96), f"mtp:model={alone}").summary == ("fail", "head_width")


def test_an_unknown_family_says_what_it_left_out(make, doctor):
    answer = doctor(make.write("model", make.trunk() | head_of(make, "glm"), model_type="new", **ONE))
    assert answer.summary == ("pass",)
    assert "does not know this model family's layout" in answer.says("unchecked")


@pytest.mark.parametrize(
    ("data", "outcome"),
    [(b"", "fail"), (b"\0\x80" * 9, "fail"), (bytes(16_382) + b"\1", "pass")],
    ids=range(3),
)
def test_a_zeroed_head(make, doctor, data, outcome):
    head = head_of(make, "qwen3.5") | {"mtp.fc.weight": ("BF16", [64, 128], data)}
    assert doctor(write(make, "qwen3.5", head))["outcome"] == outcome


def test_zeros_mean_nothing_in_a_blank_checkpoint(make, doctor):
    blank = {name: ("BF16", shape, b"") for name, shape in (make.trunk() | head_of(make, "qwen3.5")).items()}
    assert doctor(make.write("model", blank, **QWEN)).summary == ("pass",)


@pytest.mark.parametrize(
    ("config", "exemption", "parts"),
    [
        (LINEAR, {"ignore": ["lm_head", "re:mtp.*"]}, PACKED),
        (LINEAR, {"config_groups": {"g": {"targets": ["re:model.layers.*"]}}}, PACKED),
        ({"quant_method": "awq"}, {"modules_to_not_convert": ["visual", "mtp"]}, GPTQ),
        ({"quant_method": "fp8"}, {"ignored_layers": ["mtp.fc", "mtp.layers.0"]}, FP8),
        ({"quant_method": "gptq"}, {"dynamic": {"-:.*mtp.*": {}}}, GPTQ),
        ({"quant_method": "gptq"}, {"modules_in_block_to_quantize": [["model.layers.7.mlp"]]}, GPTQ),
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, {"ignore": ["mtp*"]}, FP8),
        ({"quant_method": "quark"}, {"exclude": ["mtp.*"]}, FP8),
    ],
)
@pytest.mark.parametrize("exempt", [False, True])
@pytest.mark.parametrize("full_precision", [False, True])
def test_storage_and_config_must_agree(make, doctor, config, exemption, parts, exempt, full_precision):
    head = head_of(make, "qwen3.5")
    head = (
        head
        if full_precision
        else quantised(head, parts | {"weight": ("U8", [64, 64])} if parts is FP8 else parts)
    )
    answer = doctor(
        write(make, "qwen3.5", head, quantization_config=config | exemption if exempt else config)
    )
    assert answer.summary == (("pass",) if exempt == full_precision else ("fail", "head_quantisation"))


@pytest.mark.parametrize(
    ("config", "summary"),
    [
        (LINEAR | {"ignore": ["mtp.*"]}, ("fail", "head_quantisation")),
        (LINEAR | {"ignore": ["re:("]}, ("fail", "damaged_file")),
        ({"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}, ("pass",)),
        ({"quant_method": "fp8", "ignored_layers": ["fc", "qkv_proj", "o_proj", "mlp"]}, ("pass",)),
        ({"quant_method": "modelopt", "quant_algo": "MIXED", "quantized_layers": {"model.x": {}}}, ("pass",)),
        ({"quant_method": "novel"}, ("inconclusive",)),
    ],
)
def test_dialects_of_a_full_precision_head(make, doctor, config, summary):
    assert (
        doctor(write(make, "qwen3.5", head_of(make, "qwen3.5"), quantization_config=config)).summary
        == summary
    )


def test_configs_in_files_of_their_own(make, doctor):
    head = head_of(make, "qwen3.5")
    nvfp4 = {
        "hf_quant_config.json": {"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["mtp.layers*"]}}
    }
    assert doctor(write(make, "qwen3.5", head, files=nvfp4)).summary == ("pass", "head_quantisation")
    for kind, outcome in (("FLOAT", "pass"), ("W8A8", "fail")):
        files = {"quant_model_description.json": dict.fromkeys(head, kind)}
        assert doctor(write(make, "qwen3.5", head, kind, files=files))["outcome"] == outcome


@pytest.mark.parametrize(
    ("parts", "keep", "config", "words"),
    [
        (FP8, "eh_proj", {"quant_method": "fp8"}, ""),
        (FP8, "eh_proj", {"quant_method": "fp8", "modules_to_not_convert": ["gate"]}, ""),
        (GPTQ, "nothing", {"quant_method": "awq"}, "vLLM builds it in full precision"),
        ({"weight": FP8["weight"]}, "eh_proj", {"quant_method": "fp8"}, "no scales"),
        (FP8, "eh_proj", None, "no quantisation config"),
    ],
)
def test_deepseek_keeps_its_joiner_and_router_in_full_precision(make, doctor, parts, keep, config, words):
    head = head_of(make, "deepseek", 4) | {"model.layers.8.shared_head.head.weight": [1000, 64]}
    answer = doctor(
        write(make, "deepseek", quantised(head, parts, keep), experts=4, quantization_config=config)
    )
    assert answer["outcome"] == ("fail" if words else "pass")
    assert words in answer.says()


@pytest.mark.parametrize(
    ("rotation", "summary"), [({"rot.weight": [64, 64]}, ("pass",)), ({}, ("fail", "rotation_missing"))]
)
def test_a_rotated_model_must_ship_its_heads_rotation(make, doctor, rotation, summary):
    head = head_of(make, "deepseek")
    files = {"quant_model_description.json": dict.fromkeys(head, "FLOAT") | {"is_rot_used": True}}
    assert doctor(write(make, "deepseek", head | rotation, files=files)).summary == summary

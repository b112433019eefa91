import pytest

from specparity.backends import Spec, UsageError
from specparity.doctor.diagnose import diagnose

IDS = "eagle_aux_hidden_state_layer_ids"
KEPT = range(0, 1000, 10)
OFFSETS = [id_ - index for index, id_ in enumerate(KEPT)]
QUAROT = {"optional": {"quarot": {"rotation_map": {"global_rotation": "optional/quarot.safetensors"}}}}


def eagle3(make, changes=None, name="head", **config):
    """None among the changes drops a tensor."""
    tensors = make.layer("midlayer.", inputs=128) | {
        "fc.weight": [64, 192],
        "lm_head.weight": [100, 64],
        "d2t": make.integers(OFFSETS),
        "t2d": make.integers([id_ in KEPT for id_ in range(1000)], "BOOL"),
    }
    tensors = {key: value for key, value in (tensors | (changes or {})).items() if value}
    return make.write(name, tensors, **{"num_hidden_layers": 1, "draft_vocab_size": 100} | config)


@pytest.mark.parametrize(
    ("changes", "config", "summary"),
    [
        ({}, {}, ("pass",)),
        ({"t2d": None}, {}, ("pass",)),
        ({"d2t": None, "t2d": None, "lm_head.weight": None}, {"draft_vocab_size": None}, ("pass",)),
        ({"fc.weight": [64, 128]}, {}, ("fail", "head_width")),
        ({"fc.weight": [64, 288]}, {"target_hidden_size": 96}, ("fail", "head_width")),
        ({"midlayer.self_attn.k_proj.weight": [64, 64]}, {}, ("fail", "head_width")),
        ({"fc.weight": None}, {}, ("fail", "head_missing")),
        ({"lm_head.weight": None}, {}, ("fail", "head_missing")),
        ({"midlayer.mlp.up_proj.weight": None}, {}, ("fail", "head_missing")),
        ({"fc.weight": ("BF16", [64, 192], b"")}, {}, ("fail", "zeroed_head")),
        ({"lm_head.weight": [1000, 64]}, {}, ("fail", "vocabulary_size")),
        ({"d2t": None}, {}, ("fail", "vocabulary_map")),
        ({}, {"vocab_size": 32_000}, ("fail", "tokenizer_mismatch")),
        ({}, {"quantization_config": {"quant_method": "fp8"}}, ("fail", "head_quantisation")),
        ({}, {"max_position_embeddings": 2048}, ("pass", "short_context")),
        (
            {"fc.weight": None},
            {"eagle_config": {"use_aux_hidden_state": False}},
            ("pass", "auxiliary_states"),
        ),
        ({}, {"eagle_config": {IDS: [1, 3, 4]}}, ("pass",)),
        ({}, {"eagle_config": {IDS: [1, 2, 6]}}, ("pass", "auxiliary_states")),
        ({}, {"eagle_config": {IDS: [1, 2, 6]}, IDS: [2, 3, 7]}, ("pass",)),
        ({}, {"eagle_config": {IDS: [1, 2, 6]}, IDS: [0, 3, 7]}, ("pass", "auxiliary_states")),
        ({}, {IDS: [2, 16, 29]}, ("fail", "auxiliary_states")),
        ({}, {IDS: [2, 2, 5]}, ("fail", "auxiliary_states")),
        ({}, {IDS: ["2", {}, 5]}, ("fail", "auxiliary_states")),
        ({}, {IDS: [2, 5], "num_aux_hidden_states": 3}, ("fail", "auxiliary_states")),
        ({"fc.weight": [64, 128]}, {IDS: [2, 5], "eagle_config": {IDS: [2, 5]}}, ("pass",)),
        ({"fc.weight": [64, 128]}, {IDS: [2, 5]}, ("pass", "auxiliary_states")),
    ],
)
def test_eagle3(make, doctor, changes, config, summary):
    assert doctor(make.model(), f"eagle3:model={eagle3(make, changes, **config)}").summary == summary


def test_a_head_narrower_than_its_target_needs_its_own_embedding(make, doctor):
    target, wide = make.model(hidden_size=96), {"fc.weight": [64, 288]}
    own = eagle3(make, wide | {"embed_tokens.weight": [1000, 64]}, target_hidden_size=96)
    assert doctor(target, f"eagle3:model={own}").summary == ("pass",)
    assert (
        "embed_tokens"
        in doctor(target, f"eagle3:model={eagle3(make, wide, 'b', target_hidden_size=96)}").says()
    )


@pytest.mark.parametrize(
    ("offsets", "words"),
    [
        (list(KEPT), "ids, not offsets"),
        ([0] * 100, "disagree"),
        ([*OFFSETS[:-1], 901], "outside"),
        ([-1, *OFFSETS[1:]], "outside"),
        ([10, *OFFSETS[1:]], "more than once"),
        (OFFSETS[:-1], "d2t is [99]"),
    ],
)
def test_wrong_vocabulary_maps(make, doctor, offsets, words):
    answer = doctor(make.model(), f"eagle3:model={eagle3(make, {'d2t': make.integers(offsets)})}")
    assert answer.summary == ("fail", "vocabulary_map")
    assert words in answer.says()


def test_a_speculators_checkpoint_names_its_own_target(make, doctor):
    def speculator(name, verifier):
        layers = {"hidden_size": 64, "vocab_size": 1000}
        named = {"speculators_config": {"verifier": {"name_or_path": str(verifier)}}, IDS: [1, 2, 6]}
        config = {"hidden_size": None, "transformer_layer_config": layers, "speculators_model_type": "eagle3"}
        return eagle3(make, name=name, **named, **config)

    assert doctor(speculator("right", make.model())).summary == ("pass",)
    assert doctor(speculator("wrong", make.model("wide", hidden_size=96))).summary == ("fail", "head_width")
    with pytest.raises(UsageError, match="is a drafter for"):
        doctor(speculator("lost", make.root / "gone"))


def test_the_method_against_the_files(make, doctor, monkeypatch):
    # vLLM guesses from the path, which must not be this test's.
    monkeypatch.chdir(make.root)
    target, head = make.model(), eagle3(make)
    eagle3(make, name="EAGLE3-x")
    make.write("first", make.layer("layers.0.") | {"fc.weight": [64, 128]})
    assert doctor(target, "eagle:model=first", {"model": "EAGLE3-x"}).summary == ("pass",)
    assert doctor(target, {"model": "head"}).summary == ("pass", "wrong_method")
    for spec in ("eagle:model=head", "draft:model=head", "eagle3:model=first"):
        assert doctor(target, spec).summary == ("fail", "wrong_method")
    assert doctor(target, "eagle3:model=target").summary == ("fail", "head_missing")
    assert doctor(target, "mlp_speculator:model=first").summary == ("inconclusive",)
    assert doctor(head).summary == ("inconclusive",)
    for spec, words in (("eagel3:model=head", "Did you mean"), ("eagle3", "model=NAME_OR_DIR")):
        with pytest.raises(UsageError, match=words):
            doctor(target, spec)


def test_a_pickled_head_is_judged_by_its_config_and_cannot_pass(make, doctor):
    head = make.write("head", {}, files={"pytorch_model.bin": ""})
    answer = doctor(make.model(), f"eagle3:model={head}")
    assert answer.summary == ("inconclusive",)
    assert "pytorch_model.bin" in answer.says("unchecked")
    assert doctor(make.model("wide", hidden_size=96), f"eagle3:model={head}").summary == (
        "fail",
        "head_width",
    )


@pytest.mark.parametrize(
    "names", [("blocks.{}.layers.0.weight", "lm_heads.{}.weight"), ("{}.0.linear.weight", "{}.1.weight")]
)
def test_medusa(make, doctor, names):
    block, output = names
    tensors = {block.format(i): ("BF16", [64, 64], b"") for i in range(3)}
    heads = make.write(
        "heads", tensors | {output.format(i): [1000, 64] for i in range(3)}, model_type="medusa"
    )
    target = make.model()
    assert doctor(target, f"medusa:model={heads},k=3", f"medusa:model={heads},k=2").summary == ("pass",)
    assert doctor(target, {"model": heads, "num_speculative_tokens": 4}).summary == ("fail", "medusa_heads")
    assert doctor(make.model("other", rows=2000), f"medusa:model={heads}").summary == ("fail", "head_width")


@pytest.mark.parametrize(("ids", "outcome"), [([3, 999], "pass"), ([3, 1000], "fail")])
def test_medusas_token_map(make, doctor, ids, outcome):
    tensors = {
        "blocks.0.layers.0.weight": [64, 64],
        "lm_head.weight": [2, 64],
        "token_map": make.integers(ids),
    }
    assert doctor(make.model(), f"medusa:model={make.write('heads', tensors)}")["outcome"] == outcome


def test_a_rotated_target_is_a_warning_and_only_for_a_head(make, doctor):
    target, spec = make.model(files={"quant_model_description.json": QUAROT}), f"eagle3:model={eagle3(make)}"
    assert doctor(target, spec).summary == ("fail", "rotation_missing", "rotated_target")
    (target / "optional").mkdir()
    make.safetensors(target / "optional/quarot.safetensors", {"global_rotation": [64, 64]})
    assert doctor(target, spec).summary == ("pass", "rotated_target")
    assert "specparity compare" in doctor(target, spec).says()
    assert doctor(target, f"draft:model={make.model('drafter')}").summary == ("pass",)


@pytest.mark.parametrize(("group", "kinds"), [("R1", ["rotated_target"]), ("v", [])])
def test_spinquant_rotates_hidden_states_and_quip_does_not(make, doctor, group, kinds):
    target = make.model(
        quantization_config={"transform_config": {"config_groups": {group: {"type": "hadamard"}}}}
    )
    assert doctor(target, f"eagle3:model={eagle3(make)}").summary == ("pass", *kinds)


def test_diagnose_gives_a_run_its_leads_worst_first(make):
    target = make.write(
        "target", make.trunk() | {"model.norm.weight": ("BF16", [64], b"\x80\x3f" * 64)}, rope_theta=5e5
    )
    head = eagle3(make, {"d2t": None}, rope_parameters={"rope_theta": 1e4})
    problems = diagnose(str(target), Spec(method="eagle3", model=str(head)), {})
    assert [(problem.kind, problem.severity) for problem in problems] == [
        ("vocabulary_map", "error"),
        ("rope", "note"),
        ("rotated_target", "note"),
    ]
    assert [problem.kind for problem in diagnose(str(make.root / "gone"), Spec(), {})] == ["unchecked"]


@pytest.mark.engine
@pytest.mark.long
@pytest.mark.parametrize("method", ["eagle", "eagle3", "medusa", "mtp"])
def test_the_heads_that_we_build_are_healthy(store, tiny_llama, doctor, method):
    if method == "mtp":
        answer = doctor(store.resolve("mtp:tiny:llama"))
    else:
        answer = doctor(tiny_llama, f"{method}:model={store.head(tiny_llama, '', method, 3)},k=3")
    assert (answer.summary, answer["unchecked"], answer["notes"]) == (("pass",), [], [])

import json
from pathlib import Path

import pytest

from specparity import UsageError
from specparity.backends import Setup, boundaries
from specparity.cases.tiny.layers import select_layers
from specparity.cases.tiny.names import Recipe, parse_name
from specparity.cases.tiny.store import ModelStore, UnavailableModelError
from specparity.cases.tiny.sweep import SWEEP

engine = pytest.mark.engine
LARGE_CHECKPOINT = {
    "model_type": "their_own_name",
    "architectures": ["MixtralForCausalLM"],
    "auto_map": {"AutoConfig": "their_code.Config"},
    "quantization_config": {"quant_method": "fp8"},
    "torch_dtype": "bfloat16",
    "_name_or_path": "/home/someone/model",
    "hidden_size": 8192,
    "num_hidden_layers": 80,
    "num_local_experts": 64,
    "sliding_window": 4096,
    "rope_theta": 5e5,
    "rope_scaling": {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 8192},
}


def build(name, folder):
    from specparity.cases.tiny.random_model import write_tiny_model

    write_tiny_model(folder, name)
    return settings_of(folder)


def settings_of(folder):
    return json.loads(Path(folder, "config.json").read_bytes())


def tiny_config(name):
    from specparity.cases.tiny.names import parse_name
    from specparity.cases.tiny.shapes import HEADS, original, shrunk_config

    recipe = parse_name(name)
    return shrunk_config(*original(recipe.source, {}), recipe, HEADS[0])


def config_of(name):
    return tiny_config(name).to_dict()


def load(folder):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)


def disagreement(one, other):
    return (one.logits.argmax(dim=-1) != other.logits.argmax(dim=-1)).float().mean()


def test_a_value_is_json_or_a_word_and_may_hold_commas():
    recipe = parse_name('my,dir/x,context=32,rope=yarn,layer-types=["a","b=c"],act=gelu,bias=true,eps=1e-5')
    overrides = {"layer_types": ["a", "b=c"], "act": "gelu", "bias": True, "eps": 1e-5}
    assert recipe == Recipe("my,dir/x", 32, "yarn", overrides)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "Write tiny:ARCH"),
        ("llama,rope", "Write tiny:ARCH"),
        ("llama,rope=dinamic", "Did you mean 'dynamic'"),
        ("llama,context=0", "at least 4"),
        ("llama,context=", "needs a value"),
        ("llama,context=8,oops", "',oops' is not"),
        ("llama,layer_types=[a]", "is not JSON"),
    ],
)
def test_a_name_that_cannot_be_read_is_explained(name, message):
    with pytest.raises(UsageError, match=message):
        parse_name(name)


def test_each_kind_of_layer_is_kept_and_the_lists_agree():
    full = {
        "num_hidden_layers": 24,
        "layer_types": (["linear"] * 11 + ["full"]) * 2,
        "mlp_layer_types": ["dense"] * 5 + ["sparse"] * 19,
        "first_k_dense_replace": 5,
        "attn_layer_indices": [11, 23],
    }
    assert select_layers(full, None) == {
        "num_hidden_layers": 4,
        "layer_types": ["linear", "linear", "linear", "full"],
        "mlp_layer_types": ["dense", "dense", "sparse", "sparse"],
        "first_k_dense_replace": 2,
        "attn_layer_indices": [3],
    }


@engine
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2", "qwen3_moe"])
def test_a_tiny_model_is_an_ordinary_folder_that_takes_any_text(architecture, tmp_path):
    import transformers

    build(architecture, tmp_path)
    model = load(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert (model.config.model_type, model.config.vocab_size) == (architecture, len(tokenizer))
    assert model.num_parameters() < 1_000_000
    text = "The tides\n一、२ 🍎"
    assert tokenizer.decode(tokenizer(text)["input_ids"]) == text


@engine
@pytest.mark.parametrize(
    "name",
    [
        "gpt2,context=8",
        "qwen3_next",
        *(pytest.param(name.removeprefix("tiny:"), marks=pytest.mark.long, id=name) for name in SWEEP),
    ],
)
def test_a_tiny_model_heeds_its_context_and_its_noisy_copy_errs_sometimes(name, tmp_path):
    from specparity.cases.tiny.noisy_copy import write_noisy_copy
    from specparity.cases.tiny.tuning import random_prompts

    build(name, tmp_path / "tiny")
    write_noisy_copy(tmp_path / "copy", str(tmp_path / "tiny"), 0.3, {})
    tiny, ids = load(tmp_path / "tiny"), random_prompts(32, 8)
    stale = ids.clone()
    stale[:, 0] = ids[:, 0].roll(1)
    own, other = tiny(ids), tiny(stale)
    assert 0.1 < disagreement(own, load(tmp_path / "copy")(ids)) < 0.6
    assert (own.logits.argmax(dim=-1) != other.logits.argmax(dim=-1))[:, 1:].float().mean() > 0.15


@engine
@pytest.mark.parametrize(
    ("name", "lengths", "context"),
    [
        ("llama,rope=dynamic", {"trained length": 32}, 128),
        ("gemma3_text,rope=dynamic", {"trained length": 32, "window": 16}, 128),
        ("llama,rope=linear", {"trained length": 32}, 128),
        ("llama,rope=yarn,context=64", {"original length": 16}, 64),
        ("llama,rope=llama3", {"original length": 32}, 128),
        ("phi3,rope=longrope", {"original length": 32}, 128),
        ("gpt2,context=32", {}, 32),
        ("gpt2,max_position_embeddings=24", {}, 24),
        ("gpt_oss", {"original length": 32, "window": 16}, 1024),
        ("llama4", {"attention chunk": 16}, 1024),
        ("qwen2,use_sliding_window=true", {"window": 16}, 1024),
        ("mamba2", {"state chunk": 16}, None),
    ],
)
def test_boundaries_come_early_and_lie_inside_the_context(name, lengths, context):
    config = config_of(name)
    assert boundaries.of_config(config).items() >= lengths.items()
    assert boundaries.context_of(config) == context


@engine
@pytest.mark.parametrize("name", ["gemma3", "qwen3_next", "lfm2", "granitemoehybrid", "minimax"])
def test_a_hybrid_has_both_kinds_of_layer(name):
    assert len(set(tiny_config(name).layer_types)) == 2


@engine
def test_a_checkpoints_tiny_model_has_its_shape_and_nothing_else_of_it(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LARGE_CHECKPOINT))
    (tmp_path / "their_code.py").write_text("raise SystemExit('remote code ran')")
    tiny = build(f"{tmp_path},num_local_experts=3", tmp_path / "tiny")
    assert (tiny["model_type"], tiny["num_local_experts"], tiny["dtype"]) == ("mixtral", 3, "float32")
    assert tiny["rope_parameters"].items() >= {"rope_type": "yarn", "rope_theta": 5e5}.items()
    assert boundaries.of_config(tiny) == {"window": 16, "original length": 32, "trained length": 1024}
    assert not tiny.keys() & {"auto_map", "quantization_config", "_name_or_path"}


@engine
def test_a_config_that_transformers_wrote_with_an_infinity_is_read(tmp_path):
    import transformers

    transformers.Mamba2Config().save_pretrained(tmp_path)
    assert config_of(str(tmp_path / "config.json"))["time_step_limit"][1] == float("inf")


@engine
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("llama,hiden_size=32", "Did you mean 'hidden_size'"),
        ("llama,contxt=32", "Did you mean 'context'"),
        ("llama,hidden_size=wide", "expected int"),
        ("llama,hidden_size=1000000", "it would have [0-9,]+ parameters"),
        ("llama,vocab_size=10", "at least 320"),
        ("gpt2,rope=yarn", "has no RoPE"),
        ("mamba,context=8", "has no limit"),
        ("t5", "not a causal language model"),
        ("./absent/config.json", "Cannot read"),
    ],
)
def test_a_tiny_model_that_cannot_be_made_is_explained(name, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        build(name, tmp_path)


@engine
def test_a_model_is_built_once(store, tiny_llama):
    assert store.resolve("tiny:llama") == tiny_llama


@engine
def test_a_changed_config_gets_a_new_model(store, tmp_path):
    for activation in ("gelu", "relu"):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "hidden_act": activation}))
        assert settings_of(store.resolve(f"tiny:{tmp_path}"))["hidden_act"] == activation


@engine
def test_a_misspelt_architecture_gets_a_suggestion(store):
    with pytest.raises(UnavailableModelError, match="Did you mean 'mistral'"):
        store.resolve("tiny:mistrall")


@engine
@pytest.mark.long
@pytest.mark.parametrize("name", ["llama,rope=dynamic", "phi3,rope=longrope"])
def test_each_release_spells_scaled_rope_in_its_own_way(python, name, tmp_path):
    store = ModelStore(tmp_path, Setup(backend="transformers", model="", python=python))
    tiny = settings_of(store.resolve(f"tiny:{name}"))
    assert 32 in boundaries.of_config(tiny).values()
    assert boundaries.context_of(tiny) == 128


def test_an_adapters_own_builder_makes_its_tiny_models(tmp_path):
    pytest.importorskip("gguf")
    store = ModelStore(tmp_path, Setup(backend="llama-cpp", model=""))
    assert [path.suffix for path in Path(store.resolve("tiny:llama")).iterdir()] == [".gguf"]
    with pytest.raises(UnavailableModelError, match="gemma2"):
        store.resolve("tiny:gemma2")

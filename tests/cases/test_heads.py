"""The heads' files and arithmetic. That an engine loads them is tested with that engine."""

import json
import shutil
from pathlib import Path

import pytest

from specparity import UsageError
from specparity.backends import Setup
from specparity.backends.checkpoint import Checkpoint
from specparity.cases.tiny.store import HEAD_METHODS, ModelStore, is_tiny

pytestmark = pytest.mark.engine


class WorkerInProcess:
    """Saves each build an import of torch."""

    def __init__(self, python, env, preload):
        from specparity.cases.tiny.builder import TinyModelBuilder

        self._builder = TinyModelBuilder()

    def create(self, *arguments):
        pass

    def call(self, method, *arguments, timeout):
        return getattr(self._builder, method)(*arguments)

    def close(self):
        pass


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    from specparity.cases.tiny.random_model import write_tiny_model

    folder = tmp_path_factory.mktemp("llama")
    write_tiny_model(folder, "llama")
    return str(folder)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr("specparity.cases.tiny.store.Worker", WorkerInProcess)
    return ModelStore(tmp_path / "models", Setup(backend="transformers", model=""))


def tensors_of(folder):
    from safetensors.torch import load_file

    return {name: tensor.float() for name, tensor in load_file(Path(folder, "model.safetensors")).items()}


def load(folder):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder).float().requires_grad_(False)


def with_settings(model, folder, **settings):
    config = shutil.copytree(model, folder) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return str(folder)


def test_an_eagle_head_is_right_some_of_the_time_on_new_text(store, llama):
    import torch

    model, matrix = load(llama), tensors_of(store.head(llama, "", "eagle", 3))["fc.weight"]
    prompts = torch.arange(20, 84).reshape(16, 4)
    ids = model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=32, do_sample=False)
    states = model.model(ids).last_hidden_state
    given = torch.cat([model.model.embed_tokens(ids[:, 1:]), states[:, :-1]], dim=-1)
    agrees = model.lm_head(given @ matrix.T).argmax(dim=-1) == model.lm_head(states[:, 1:]).argmax(dim=-1)
    assert 0.15 < agrees.float().mean() < 0.85


@pytest.mark.parametrize("method", HEAD_METHODS)
def test_a_head_is_built_once_for_each_identity_and_always_the_same(store, llama, method):
    first, other = store.head(llama, "a", method, 2), store.head(llama, "b", method, 2)
    assert first == store.head(llama, "a", method, 2) != other
    assert Path(first, "model.safetensors").read_bytes() == Path(other, "model.safetensors").read_bytes()


def test_only_medusa_depends_on_k(store, llama):
    assert store.head(llama, "", "eagle", 2) == store.head(llama, "", "eagle", 5)
    for k in (2, 5):
        assert (
            sum(name.startswith("lm_heads") for name in tensors_of(store.head(llama, "", "medusa", k))) == k
        )


def test_options_that_leave_the_weights_alone_share_a_head(store, llama, tmp_path):
    other = ModelStore(tmp_path / "models", Setup(backend="vllm", model="", options={"max_model_len": 64}))
    assert other.head(llama, "", "eagle", 2) == store.head(llama, "", "eagle", 2)


@pytest.mark.parametrize(
    ("depth", "layers"), [(30, [2, 15, 27]), (7, [2, 3, 4]), (6, [4, 5, 6]), (2, [0, 1, 2])]
)
def test_eagle3_reads_three_different_layers(depth, layers):
    from specparity.cases.tiny.eagle3_head import auxiliary_layers

    assert auxiliary_layers(depth) == layers


def test_a_head_for_sglang_has_its_label_and_counts_layers_by_their_outputs(llama, store, tmp_path):
    folder = ModelStore(tmp_path, Setup(backend="sglang", model="")).head(llama, "", "eagle3", 3)
    config = json.loads(Path(folder, "config.json").read_text())
    assert config["architectures"] == ["LlamaForCausalLMEagle3"]
    assert config["eagle_config"] == {"eagle_aux_hidden_state_layer_ids": [0, 1, 2]}
    assert not [name for name in tensors_of(folder) if name.endswith("bias")]


@pytest.mark.parametrize("tied", [False, True])
def test_an_mtp_copy_is_the_same_model_with_a_head(store, llama, tmp_path, tied):
    import torch

    model = load(llama)
    if tied:
        model.config.tie_word_embeddings = True
        model.lm_head.weight = model.model.embed_tokens.weight
    model.generation_config.eos_token_id = [2, 7]
    original = shutil.copytree(llama, tmp_path / "original")
    model.save_pretrained(original)

    copy = store.resolve(f"mtp:{original}")
    ids = torch.arange(10, 40)[None]
    assert torch.equal(load(copy)(ids).logits, model(ids).logits)
    assert load(copy).generation_config.eos_token_id == [2, 7]
    assert {"lm_head.weight", "model.mtp_layers.0.input_proj.weight"} <= tensors_of(copy).keys()
    for prompt in ("It's 2024 in\n\n  東京", [{"role": "user", "content": "the  tides"}]):
        assert Checkpoint(copy, {}).encode(prompt) == Checkpoint(llama, {}).encode(prompt)


def test_changed_weights_give_a_new_mtp_copy(store, llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "changing")
    before = store.resolve(f"mtp:{folder}")
    assert store.resolve(f"mtp:{folder}") == before
    model = load(llama)
    model.lm_head.weight.neg_()
    model.save_pretrained(folder)
    assert store.resolve(f"mtp:{folder}") != before


def test_prefixes_combine(store):
    assert is_tiny("mtp:tiny:llama")
    assert store.resolve("mtp:tiny:llama") == store.resolve("mtp:tiny:llama") != store.resolve("tiny:llama")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, "it is a GPT2LMHeadModel"),
        ({"quantization_config": {"quant_method": "gptq"}}, "it is quantised"),
        ({"intermediate_size": 10_000_000}, "parameters, and the limit is"),
        ({"attention_bias": True}, "biases"),
        ({"head_dim": 64}, "head_dim"),
    ],
)
def test_an_unsuitable_model_is_refused_with_the_reason(store, llama, tmp_path, settings, reason):
    with pytest.raises(UsageError, match=reason):
        store.resolve("mtp:" + with_settings(llama, tmp_path / "other", **settings))


def test_mistaken_requests_are_refused(store, llama):
    with pytest.raises(UsageError, match="only eagle, eagle3, medusa"):
        store.head(llama, "", "ngram", 3)
    with pytest.raises(UsageError, match="k from 1 to 16"):
        store.head(llama, "", "medusa", 17)
    with pytest.raises(UsageError, match="needs a model after it"):
        store.resolve("mtp:")

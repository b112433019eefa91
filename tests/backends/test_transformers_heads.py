"""The methods of recent transformers releases that need a head, here a random one."""

import pytest

import specparity
from support.tiny_configs import tiny_config

pytestmark = pytest.mark.engine

CASES = [{"prompt": "one two three", "max_tokens": 8, "ignore_eos": True}]
# The layer at which transformers looks for this architecture's MTP weights.
GLM_MTP_LAYER = 46


def test_mtp_drafts_from_the_checkpoints_own_head(tmp_path):
    import transformers
    from safetensors.torch import load_file, save_file
    from transformers.modeling_layers import MtpModel

    from specparity.cases.tiny import tokenizer, weights

    config = tiny_config("glm4_moe")
    config.num_hidden_layers = GLM_MTP_LAYER
    model = transformers.AutoModelForCausalLM.from_config(config)
    head = MtpModel(model, 1).layers[0]
    for part in (model, head):
        weights.randomise(part, seed=0)
    model.save_pretrained(tmp_path)
    tokenizer.write_tokenizer(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors") | {
        f"model.layers.{GLM_MTP_LAYER}.{name.removeprefix('mtp_block.')}": tensor
        for name, tensor in head.state_dict().items()
    }
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / "model.safetensors")

    (result,) = specparity.run(model=tmp_path, specs=["mtp"], cases=CASES).results
    assert (result.verdict, result.message) == ("identical", "")
    assert result.speculative.counters.drafted > 0


def test_dflash_drafts_a_block_at_a_time(tiny_llama, tmp_path):
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MuseGlimmerAssistantConfig(
        **sizes, **heads, block_size=4, mask_token_id=0, target_layer_ids=[0, 2]
    )
    transformers.MuseGlimmerAssistantModel(config).save_pretrained(tmp_path)

    (result,) = specparity.run(model=tiny_llama, specs=[f"dflash:model={tmp_path}"], cases=CASES).results
    assert (result.verdict, result.message) == ("identical", "")
    assert result.speculative.counters.drafted == 3 * result.speculative.counters.drafts > 0

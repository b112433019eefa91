import pytest

from specparity.backends.transformers import logits
from support.tiny_configs import tiny_config

pytestmark = pytest.mark.engine

INPUT_IDS = [3 + position * 7 % 40 for position in range(40)]


def model_of(architecture):
    import transformers

    from specparity.cases.tiny import weights

    model = transformers.AutoModelForCausalLM.from_config(tiny_config(architecture)).eval()
    weights.randomise(model, seed=0)
    return model


def whole_pass(model):
    import torch

    with torch.no_grad():
        return model(input_ids=torch.tensor([INPUT_IDS]), use_cache=False).logits[0]


# After the head, Gemma 2 caps its logits and Cohere scales them.
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "cohere", "mamba"])
@pytest.mark.parametrize("can_keep", [True, False], ids=["logits_to_keep", "older forward"])
@pytest.mark.parametrize("count", [3, 37], ids=["long prompt", "long output"])
def test_the_head_gets_few_rows_and_gives_the_numbers_of_a_whole_pass(
    architecture, can_keep, count, monkeypatch
):
    import torch

    monkeypatch.setattr(logits, "ROWS_AT_ONCE", 8)
    model = model_of(architecture)
    expected, forward, sizes = whole_pass(model), model.forward, []
    if not can_keep:
        model.forward = lambda **keywords: forward(**keywords)
    model.get_output_embeddings().register_forward_hook(lambda _, __, rows: sizes.append(rows.shape[1]))

    rows = torch.stack(list(logits.last_rows(model, INPUT_IDS, count)))
    torch.testing.assert_close(rows, expected[-count:], atol=1e-4, rtol=0)
    assert (max(sizes), sum(sizes)) == (min(count, 8), count)
    assert torch.equal(whole_pass(model), expected)


def test_a_model_that_names_no_head_is_scored_whole(monkeypatch):
    import torch

    monkeypatch.setattr(logits, "ROWS_AT_ONCE", 8)
    model = model_of("llama")
    model.get_output_embeddings = lambda: None
    rows = torch.stack(list(logits.last_rows(model, INPUT_IDS, 20)))
    torch.testing.assert_close(rows, whole_pass(model)[-20:], atol=1e-4, rtol=0)

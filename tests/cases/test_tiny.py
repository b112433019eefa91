import pytest

from specparity import UsageError

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gpt2", "gemma2", "qwen3_moe", "jamba"])
def test_a_tiny_model_is_an_ordinary_folder_that_takes_any_text(architecture, tmp_path):
    import transformers

    from specparity.cases.tiny.random_model import write_tiny_model

    write_tiny_model(tmp_path, architecture)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert (model.config.model_type, model.config.vocab_size) == (architecture, len(tokenizer))
    assert model.num_parameters() < 1_000_000
    text = "The tides\n一、२ 🍎"
    assert tokenizer.decode(tokenizer(text)["input_ids"]) == text


def test_a_model_is_built_once(store, tiny_llama):
    assert store.resolve("tiny:llama") == tiny_llama


def test_a_misspelt_architecture_gets_a_suggestion(store):
    with pytest.raises(UsageError, match="Did you mean 'mistral'"):
        store.resolve("tiny:mistrall")

import json

import pytest

TOKENS = [f"t{i}" for i in range(990)]


def test_a_drafter_of_the_same_family_passes_on_evidence(make, doctor):
    answer = doctor(make.model(), f"draft:model={make.model('drafter')}")
    assert answer.summary == ("pass",)
    assert "agree on the 990 ids" in answer.says("checked")


def test_qwen_padding_warns_and_does_not_fail(make, doctor):
    tokens = [f"t{i}" for i in range(151_665)]
    target, drafter = make.model("72b", 152_064, tokens), make.model("0.5b", 151_936, tokens)
    answer = doctor(target, {"model": drafter, "num_speculative_tokens": 3})
    assert answer.summary == ("pass", "vocabulary_padding")
    assert "152,064" in answer.says()


@pytest.mark.parametrize(
    ("tokens", "rows", "summary"),
    [
        (["t1", "t0", *TOKENS[2:]], 1000, ("fail", "tokenizer_mismatch")),
        ([*TOKENS[:-1], "<|end|>"], 1000, ("fail", "tokenizer_mismatch")),
        ([*TOKENS[:-1], "<|reserved_special_token_3|>"], 1000, ("pass",)),
        ([*TOKENS, "<think>"], 1000, ("pass",)),
        (TOKENS[:-4], 1000, ("pass",)),
        (TOKENS[:500], 500, ("fail", "unknown_tokens", "tokenizer_mismatch")),
        ([], 1000, ("inconclusive",)),
        ([], 1024, ("inconclusive", "vocabulary_padding")),
        ([], 32_000, ("fail", "tokenizer_mismatch")),
    ],
)
def test_tokenizers(make, doctor, tokens, rows, summary):
    assert doctor(make.model(), f"draft:model={make.model('drafter', rows, tokens)}").summary == summary


@pytest.mark.parametrize("last", ["t989", "other"])
@pytest.mark.parametrize("form", ["unigram", "vocab.json", "added"])
def test_every_form_of_tokenizer_is_compared(make, doctor, form, last):
    start = {token: i for i, token in enumerate(TOKENS[:-1])}
    files = {
        "unigram": {"tokenizer.json": {"model": {"vocab": [[token, 0.0] for token in (*start, last)]}}},
        "vocab.json": {"vocab.json": start, "added_tokens.json": {last: 989}},
        "added": {
            "tokenizer.json": {"model": {"vocab": start}, "added_tokens": [{"id": 989, "content": last}]}
        },
    }
    answer = doctor(make.model(), f"draft:model={make.model('drafter', tokens=[], files=files[form])}")
    assert answer["outcome"] == ("pass" if last == "t989" else "fail")


@pytest.mark.parametrize(("pieces", "outcome"), [("same", "pass"), ("other", "inconclusive")])
def test_sentencepiece_passes_only_on_equal_bytes(make, doctor, pieces, outcome):
    target = make.model(tokens=[], files={"tokenizer.model": "same"})
    drafter = make.model("drafter", tokens=[], files={"tokenizer.model": pieces})
    assert doctor(target, f"draft:model={drafter}")["outcome"] == outcome


def test_the_engines_tokenizer_and_vllms_mixed_vocabularies(make, doctor):
    target, drafter = make.model(), make.model("drafter", tokens=TOKENS[::-1])
    assert doctor(target, f"draft:model={drafter}", tokenizer=str(drafter)).summary == ("pass",)
    assert doctor(target, f"draft:model={drafter},use_heterogeneous_vocab=true").summary == ("pass",)


def test_a_config_that_misstates_the_embedding(make, doctor):
    drafter = make.write("drafter", make.trunk(rows=992), TOKENS)
    assert doctor(make.model(), f"draft:model={drafter}").summary == ("fail", "vocabulary_size")


def test_a_base_models_eos_is_only_a_note(make, doctor):
    answer = doctor(make.model(eos_token_id=[5, 6]), f"draft:model={make.model('drafter', eos_token_id=2)}")
    assert (answer.summary, answer["notes"][0]["kind"]) == (("pass",), "special_ids")


@pytest.mark.parametrize(
    ("rope", "options", "kinds"),
    [
        (None, {}, ["short_context"]),
        (None, {"max_model_len": 2048}, []),
        (None, {"max_model_len": -1}, ["short_context"]),
        ({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}, {}, []),
        ({"rope_type": "llama3", "factor": 8.0}, {}, ["short_context"]),
    ],
)
def test_context(make, doctor, rope, options, kinds):
    drafter = make.model("drafter", max_position_embeddings=2048, rope_scaling=rope)
    assert doctor(make.model(), f"draft:model={drafter}", **options).summary == ("pass", *kinds)


@pytest.mark.parametrize("text", ["{", json.dumps({"model": {"vocab": [1]}}), "version https://git-lfs.x"])
def test_a_damaged_tokenizer_leaves_the_other_checks_standing(make, doctor, text):
    drafter = make.model("drafter")
    (drafter / "tokenizer.json").write_text(text)
    answer = doctor(make.model(), f"draft:model={drafter}")
    assert answer.summary == ("fail", "damaged_file")
    assert "context" in answer.says("checked")

import json
import struct
import subprocess
import sys

import pytest
from click.testing import CliRunner

from specparity.backends import UsageError
from specparity.cli import main

INDEX = "model.safetensors.index.json"
SHARD = "model-00002-of-00002.safetensors"


def header(document):
    text = json.dumps(document).encode()
    return struct.pack("<Q", len(text)) + text


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "ends inside its header"),
        (lambda data: data[:40], "ends inside its header"),
        (lambda data: data[:-1], "is truncated: it has"),
        (lambda data: struct.pack("<Q", 2**63) + data[8:], "claims a header of 9,223"),
        (lambda data: bytes(len(data)), "claims a header of 0"),
        (lambda data: data[:9] + b"\xff" + data[10:], "invalid JSON"),
        (lambda data: struct.pack("<Q", 10**5) + b"[" * 10**5, "invalid JSON"),
        (lambda data: header([]), "not an object"),
        (lambda data: header({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}}), "entry for w"),
        (lambda data: header({"w": {"dtype": "F32", "shape": "2"}}), "entry for w"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ],
)
def test_a_damaged_shard_is_one_finding(make, doctor, damage, words):
    model = make.write("model", make.trunk(), shards=2, num_nextn_predict_layers=1)
    (model / SHARD).write_bytes(damage((model / SHARD).read_bytes()))
    answer = doctor(model)
    assert answer.summary == ("fail", "damaged_file")
    assert words in answer.says()


def test_a_missing_shard_shows_with_or_without_the_index(make, doctor):
    model = make.write("model", make.trunk(), shards=2)
    assert doctor(model).summary == ("pass",)
    for file in (SHARD, INDEX):
        (model / file).unlink()
        assert doctor(model).summary == ("fail", "missing_shard")


@pytest.mark.parametrize(
    ("index", "kind"),
    [
        ({"weight_map": {"mtp.fc.weight": "model.safetensors"}}, "stale_index"),
        ({"weight_map": {"lm_head.weight": "../model/model.safetensors"}}, "missing_shard"),
        ({"weight_map": {"lm_head.weight": "x" * 5000}}, "missing_shard"),
        ({"weight_map": []}, "damaged_file"),
    ],
)
def test_a_wrong_index(make, doctor, index, kind):
    assert doctor(make.write("model", make.trunk(), files={INDEX: index})).summary == ("fail", kind)


def test_a_copy_of_the_headers_alone_is_examined_and_said_to_be_one(make, doctor):
    file = make.model() / "model.safetensors"
    data = file.read_bytes()
    file.write_bytes(data[: 8 + int.from_bytes(data[:8], "little")])
    answer = doctor(file.parent)
    assert answer.summary == ("pass",)
    assert "a header and no weights" in answer.says("unchecked")


def test_what_cannot_be_read_is_inconclusive(make, doctor):
    (make.root / "q4.gguf").write_bytes(b"GGUF")
    target, bare = make.model(), make.write("bare", {})
    for model in (make.root, make.root / "q4.gguf", bare):
        for specs in ((), ("mtp",), ("ngram",), (f"draft:model={target}",)):
            assert doctor(model, *specs).summary == ("inconclusive",)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gone", "no model folder"),
        (".", "no config.json"),
        ("bad", "invalid JSON"),
        ("bad/config.json", "is a file"),
    ],
)
def test_what_is_no_model_is_a_usage_error(make, doctor, name, words):
    (make.model("bad") / "config.json").write_text("{")
    with pytest.raises(UsageError, match=words):
        doctor(make.root / name)


@pytest.mark.parametrize("value", [None, "x", -1, 0, 1e999, [{}], {"a": []}, True])
def test_nonsense_in_a_config_is_no_traceback(make, doctor, value):
    keys = """hidden_size vocab_size num_hidden_layers draft_vocab_size target_hidden_size text_config
        eagle_config num_aux_hidden_states architectures quantization_config eos_token_id speculators_config
        rope_scaling max_position_embeddings num_nextn_predict_layers"""
    tensors = make.trunk() | make.layer("model.layers.8.") | {"fc.weight": [64, 128], "d2t": ("I64", [1000])}
    for key in keys.split():
        model = make.write(key, tensors, **{"model_type": "deepseek_v3", key: value})
        specs = [f"{method}:model={model}" for method in ("draft", "eagle", "eagle3", "medusa")]
        assert doctor(model, "mtp", *specs)["outcome"] == "fail"


def test_the_command_shows_what_was_checked_and_what_was_found(make, monkeypatch):
    monkeypatch.chdir(make.root)
    make.model(tokens=["a", "b"])
    make.model("drafter", tokens=["a", "\x1b[2J[red]"], max_position_embeddings=512)
    arguments = [
        "doctor",
        "--model",
        "target",
        "--spec",
        "draft:model=drafter",
        "--engine",
        "max-model-len=512",
    ]
    result = CliRunner().invoke(main, [*arguments, "--spec", "ngram"])
    assert result.exit_code == 1
    assert result.output.splitlines() == [
        "target",
        "  read         target as the target (llama, 8 layers, hidden size 64).",
        "  ok           target has 12 tensors in 1 safetensors file.",
        "",
        "draft:model=drafter",
        "  read         drafter as a draft model, going by the spec.",
        "  ok           drafter has 12 tensors in 1 safetensors file.",
        "  error        tokenizer_mismatch: The tokenizers differ at 1 id: "
        r"1 is 'b' to the target and '\x1b[2J[red]' to the drafter.",
        "               Use a drafter that shares the target's tokenizer, "
        "such as a smaller model of its family.",
        "  ok           The drafter's context of 512 tokens covers the target's 512.",
        "",
        "ngram",
        "  not checked  A drafter: ngram has no files of its own.",
        "",
        "FAIL: 1 error, 3 ok, 1 not checked. Each error above says what to do.",
    ]


def test_json_keeps_the_contract_and_needs_no_torch(make):
    code = (
        "import sys; sys.modules.update(torch=None, transformers=None); import specparity.cli as c; c.main()"
    )
    arguments = ["doctor", "--model", str(make.model()), "--spec", "mtp", "--json"]
    process = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    document = json.loads(process.stdout)
    assert (process.returncode, document["schema"], document["outcome"]) == (1, 1, "fail")
    assert document["findings"][0].keys() >= {"kind", "symptoms", "message", "case", "bundle"}

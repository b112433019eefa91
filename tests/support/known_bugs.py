"""The engines that have the known bugs, and the models on which those in data/known_bugs were recorded."""

import json
import os
from pathlib import Path

import pytest

from support.commands import python_of
from support.real_sglang import sglang_python

FOLDER = Path(__file__).parents[1] / "data" / "known_bugs"
RECORDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
SPECIAL_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
CURRENT = "5.27.1"
MARKS = {
    "transformers": pytest.mark.engine,
    "vllm": pytest.mark.vllm,
    "llama-cpp": pytest.mark.llama_cpp,
    "mlx": pytest.mark.mlx,
    "sglang": pytest.mark.sglang,
}


def needed(variable):
    return os.environ.get(variable) or pytest.skip(f"needs {variable}, which `python dev.py test` sets")


def interpreter(version, engine="transformers"):
    """None is our own."""
    if engine == "sglang":
        return sglang_python()
    if engine == "vllm":
        return needed("SPECPARITY_TEST_VLLM")
    if engine == "mlx":
        return str(python_of(Path(needed("SPECPARITY_TEST_MLX"), f"mlx-{version}")))
    if version == CURRENT or engine == "llama-cpp":
        return None
    return str(python_of(Path(needed("SPECPARITY_TEST_ENGINES"), f"engine-{version.rpartition('.')[0]}")))


def engine_options(engine, version):
    if engine == "llama-cpp":
        return ("--engine", f"llama_server={needed('SPECPARITY_TEST_LLAMA_SERVER')}")
    return ("--python", python) if (python := interpreter(version, engine)) else ()


def build_model(recipe, folder):
    """The config is written as recorded, not by transformers, so that every release can read it."""
    import transformers
    from safetensors.torch import save_file

    from specparity.cases.tiny import tokenizer, weights

    folder.mkdir(parents=True)
    config = {"model_type": recipe["model_type"], **SPECIAL_IDS, **recipe["config"]}
    (folder / "config.json").write_text(json.dumps(config))
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    tensors = {}
    for name, parameter in model.named_parameters():
        shape, seed = tuple(parameter.shape), recipe["seed"]
        error = recipe.get("noise", 0) * weights.unit_noise(f"{name}/noise", shape, seed)
        mean, deviation = weights.distribution(name, shape)
        tensors[name] = (mean + deviation * (weights.unit_noise(name, shape, seed) + error)).float()
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})

    special = {role: token for role, token in tokenizer.SPECIAL_TOKENS.items() if role != "unk_token"}
    extra_tokens = config["vocab_size"] - len(special) - len(tokenizer.READABLE)
    tokenizer.write_tokenizer(folder, special, tokenizer.READABLE, tokenizer.MERGES[:extra_tokens])
    return str(folder)


def run_arguments(record, folder):
    """The arguments of `specparity.run` for a record."""
    spec = {"method": record["spec"]["method"], "k": record["spec"]["k"], **record["spec"]["options"]}
    if record["draft"]:
        spec["model"] = build_model(record["draft"], folder / "draft")
    return {
        "model": build_model(record["target"], folder / "target"),
        "specs": [spec],
        "cases": [record["case"]],
    }

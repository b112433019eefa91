"""How a snippet builds a tiny model with transformers, and how that is read from the model's folder."""

import json
import math
import re
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..standalone import FILLED_IN, Json
from . import SnippetJob, TinyModel
from .filling import Code, fill

RECIPE = f"{__name__}:read_recipe"
MODEL_TYPE = CONFIG = LOADING = SEED = SCALES = ZERO_ROWS = NOISE = PIECES = OFFSET = SIZE = HEAD = FILLED_IN
ROWS = NAME = ADD_NOISE = FILLED_IN
_IDLE_KEYS = (
    "architectures",
    "dtype",
    "torch_dtype",
    "transformers_version",
    "_name_or_path",
    "model_type",
    "bos_token_id",
)
# The seeds with which cases/tiny and the recorded bugs draw weights.
_SEEDS = range(16)


def _model() -> None:
    import zlib

    import numpy as np
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(MODEL_TYPE, **CONFIG)
    model = AutoModelForCausalLM.from_config(config, **LOADING).eval()
    if SCALES is None:
        # With the default weights, the output would hardly depend on the context.
        torch.manual_seed(SEED)
        for name, weight in model.named_parameters():
            weight.data.normal_(mean=1.0 if "norm" in name else 0.0, std=0.2)
    else:
        scales = SCALES
        for name, weight in model.named_parameters():
            usual = (0, weight.shape[-1] ** -0.5) if weight.ndim > 1 else (1, 0.1)
            mean, std = scales.get(name.removesuffix(".weight").split(".")[-1], usual)
            rng = np.random.RandomState([SEED, zlib.crc32(name.encode())])
            weight.data[:] = torch.tensor(mean + std * 3**0.5 * rng.uniform(-1, 1, weight.shape))
        if ZERO_ROWS:
            ZERO_ROWS


def _zero_rows(model: Any) -> None:
    model.get_parameter(NAME).data[ROWS] = 0


def _noise(drafter: Any, np: Any, torch: Any) -> None:
    if SCALES is None:
        for weight in drafter.parameters():
            weight.data += NOISE * torch.randn_like(weight)
    else:
        for name, weight in drafter.named_parameters():
            if weight.ndim > 1:
                noise = np.random.RandomState([1, zlib.crc32(name.encode())]).uniform(-1, 1, weight.shape)
                weight.data += NOISE * weight.data.std() * torch.tensor(noise).to(weight)


def _tokenizer() -> None:
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    if PIECES:
        pieces = PIECES
        vocab = {pieces.get(i, chr(i + OFFSET)): i for i in range(SIZE)}
    else:
        vocab = {chr(i + OFFSET): i for i in range(SIZE)}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE(vocab, merges=[])))
    tokenizer.backend_tokenizer.decoder = decoders.Fuse()


def _saving(model: Any, tokenizer: Any) -> None:
    model.save_pretrained("model")
    if PIECES is not None:
        tokenizer.save_pretrained("model")
    if NOISE:
        ADD_NOISE
        model.save_pretrained("drafter")


def _configs() -> None:
    from transformers import AutoConfig

    config = AutoConfig.for_model(MODEL_TYPE, **CONFIG)
    config.save_pretrained("model")
    config.update(HEAD)
    config.save_pretrained("drafter")


def build(job: SnippetJob, loading: Mapping[str, Any]) -> Code:
    """Statements that leave `config`, `model` and, if the job needs text, `tokenizer`."""
    tiny = job.tiny
    assert tiny
    zero_rows = "\n".join(fill(_zero_rows, NAME=name, ROWS=rows) for name, rows in tiny.zero_rows.items())
    parts = [
        fill(
            _model,
            MODEL_TYPE=tiny.model_type,
            CONFIG=tiny.config,
            LOADING=loading,
            SEED=tiny.seed,
            SCALES=tiny.scales,
            ZERO_ROWS=Code(zero_rows),
        )
    ]
    if tiny.pieces is not None:
        parts += [
            fill(_tokenizer, PIECES=tiny.pieces, OFFSET=tiny.text_offset, SIZE=job.model.vocabulary.size)
        ]
    return Code("\n".join(parts))


def add_noise(tiny: TinyModel, variable: str) -> Code:
    # The seeded weights have a deviation of 0.2, and the exact noise one of 1/sqrt(3).
    noise = (tiny.drafter_noise or 0) * (0.2 if tiny.scales is None else math.sqrt(3))
    code = fill(_noise, SCALES=tiny.scales, NOISE=float(f"{noise:.{1 if tiny.scales is None else 4}g}"))
    return Code(code.replace("drafter", variable))


def saved(job: SnippetJob) -> tuple[str, str, str | None]:
    """For an engine that loads folders: the statements that write them, the model's and the drafter's."""
    if not (tiny := job.tiny):
        return "", job.setup.model, job.spec.model
    if tiny.head is not None:
        config = {**tiny.config, "architectures": tiny.architectures}
        return fill(_configs, MODEL_TYPE=tiny.model_type, CONFIG=config, HEAD=tiny.head), "model", "drafter"
    saving = fill(
        _saving,
        PIECES=tiny.pieces,
        NOISE=tiny.drafter_noise,
        ADD_NOISE=add_noise(tiny, "model"),
    )
    drafter = "drafter" if tiny.drafter_noise else job.spec.model and "model"
    return f"{build(job, {})}\n{saving}", "model", drafter


def read_recipe(folder: str, drafter: str | None) -> Json:
    """The fields of a `TinyModel`."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder).float()
    weights = {name: weight.detach().numpy() for name, weight in model.named_parameters()}
    recipe = {"model_type": model.config.model_type, "config": _short_config(folder)} | _exact_weights(
        weights
    )
    if drafter is None:
        return recipe
    own, other = (json.loads(Path(name, "config.json").read_bytes()) for name in (folder, drafter))
    if own.get("num_hidden_layers") != other.get("num_hidden_layers"):
        head = {key: value for key, value in other.items() if own.get(key) != value}
        return recipe | {"head": head, "architectures": own["architectures"]}
    copy = AutoModelForCausalLM.from_pretrained(drafter).float()
    return recipe | noise_between(weights, {name: w.detach().numpy() for name, w in copy.named_parameters()})


def noise_between(weights: Mapping[str, Any], others: Mapping[str, Any]) -> Json:
    matrices = [(weight, others[name]) for name, weight in weights.items() if weight.ndim > 1]
    ratios = [((other - weight).std() / weight.std(), weight.size) for weight, other in matrices]
    return {"drafter_noise": float(sum(ratio * size for ratio, size in ratios) / sum(s for _, s in ratios))}


def without_defaults(settings: Json, make: Callable[[Json], object]) -> Json:
    """Less each key without which `make` gives the same."""
    wanted = make(settings)
    for key in sorted(settings, key=lambda key: -len(repr(settings[key]))):
        rest = {name: value for name, value in settings.items() if name != key}
        try:
            settings = rest if make(rest) == wanted else settings
        except Exception:
            continue
    return settings


def _short_config(folder: str) -> Json:
    import copy

    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(folder)

    def make(settings: Json) -> object:
        return AutoConfig.for_model(config.model_type, **copy.deepcopy(settings)).to_dict()

    settings = without_defaults({k: v for k, v in config.to_dict().items() if k not in _IDLE_KEYS}, make)
    if not hasattr(type(config), "is_decoder"):
        settings.pop("is_decoder", None)
    if getattr(type(config)(), "pad_token_id", None) is None:
        settings.pop("pad_token_id", None)
    # Releases before 5 would ignore the newer name, and so not show a fault that they have.
    if "rope_theta" in (rope := dict(settings.get("rope_parameters") or {})):
        older = {key: value for key, value in settings.items() if key != "rope_parameters"}
        older |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
        if make(older) == make(settings):
            return without_defaults(older, make)
    return settings


def _exact_weights(weights: Mapping[str, Any]) -> Json:
    """Nothing, unless `_model` can draw these very weights."""
    largest = max(weights, key=lambda name: weights[name].size)
    seed = next((seed for seed in _SEEDS if _scale(largest, weights[largest], seed)), None)
    scales, usual, zero_rows = dict[str, Any](), set[str](), dict[str, list[int]]()
    for name, weight in weights.items():
        if seed is None or (scale := _scale(name, weight, seed)) is None:
            return {}
        key = name.removesuffix(".weight").split(".")[-1]
        if scales.setdefault(key, scale) != scale:
            return {}
        if scale == _rounded(*((0, weight.shape[-1] ** -0.5) if weight.ndim > 1 else (1, 0.1))):
            usual.add(key)
        if weight.ndim == 2 and not (filled := weight.any(axis=1)).all():
            zero_rows[name] = (~filled).nonzero()[0].tolist()
    return {
        "seed": seed,
        "scales": {k: v for k, v in scales.items() if k not in usual},
        "zero_rows": zero_rows,
    }


def _scale(name: str, weight: Any, seed: int) -> list[float] | None:
    import numpy

    noise = numpy.random.RandomState([seed, zlib.crc32(name.encode())]).uniform(-1, 1, weight.shape)
    noise, values = math.sqrt(3) * noise[weight != 0], weight[weight != 0]
    if values.size < 2:
        return None
    deviation, mean = numpy.polyfit(noise, values, 1)
    return _rounded(mean, deviation) if numpy.allclose(mean + deviation * noise, values, atol=1e-5) else None


def _rounded(*numbers: float) -> list[float]:
    return [json.loads(re.sub(r"^-0$", "0", f"{round(number, 5):g}")) for number in numbers]

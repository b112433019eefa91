"""mlx-lm's `stream_generate`: first what the adapter shares with repro.py, then the rest of the script."""

import json
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..standalone import FILLED_IN, Json, Logprobs

MODEL = DTYPE = OPTIONS = DRAFTER = K = FILLED_IN


def load(name: str, dtype: str | None, revision: str | None = None) -> tuple[Any, Any]:
    """It reads some keys of a config only under the names that they had before transformers 5."""
    import mlx.core as mx
    import mlx_lm

    path = Path(name, "config.json")
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    rope = config.get("rope_parameters") or {}
    older = {key: rope.get(key) for key in ("rope_theta", "partial_rotary_factor")}
    older["sliding_window_pattern"] = config.get("_sliding_window_pattern")
    missing = {key: value for key, value in older.items() if value and key not in config}
    model, tokenizer = mlx_lm.load(name, model_config=missing, revision=revision)[:2]
    if dtype not in (None, "auto"):
        model.set_dtype(getattr(mx, dtype or ""))
    return model, tokenizer


def make_engine(model: str, dtype: str | None, options: Json, drafter: str | None, k: int | None) -> Json:
    """The arguments of `stream_generate` that no request changes."""
    options = dict(options)
    target, tokenizer = load(model, dtype, options.pop("revision", None))
    speculation = {"draft_model": load(drafter, dtype)[0], "num_draft_tokens": k} if drafter else {}
    return {"model": target, "tokenizer": tokenizer, **options, **speculation}


def responses(engine: Json, request: Json, **more: Any) -> Iterator[Any]:
    """One for each token. The engine has no stop strings, so the stream is left at one."""
    import mlx.core as mx
    from mlx_lm import sample_utils, stream_generate

    options, tokenizer, ids = dict(request["options"]), engine["tokenizer"], []
    options["logit_bias"] = {int(id_): float(bias) for id_, bias in options.get("logit_bias", {}).items()}
    tokenizer.eos_token_ids = request["stop_ids"]
    mx.random.seed(secrets.randbits(32) if request["seed"] is None else request["seed"] % 2**32)
    arguments = {
        "max_tokens": request["max_tokens"],
        "sampler": sample_utils.make_sampler(**request["sampler"]),
        "logits_processors": sample_utils.make_logits_processors(**options),
    }
    for response in stream_generate(prompt=list(request["prompt"]), **engine | arguments | more):
        ids.append(response.token)
        if any(stop in tokenizer.decode(ids) for stop in request["stop"]):
            response.finish_reason = "stop"
        yield response
        if response.finish_reason:
            return


def listed(logits: Any, token: int, count: int = 64) -> Logprobs:
    """The best logprobs of a row, and that of `token`."""
    import mlx.core as mx

    row = logits.astype(mx.float32)
    row -= mx.logsumexp(row)
    best = mx.argsort(-row)[:count]
    return dict(zip(best.tolist(), row[best].tolist(), strict=True)) | {token: row[token].item()}


def followed_rows(engine: Json, request: Json, ids: Sequence[int]) -> list[Logprobs]:
    """By the decoding loop, which is made to choose `ids`. It samples one token ahead."""
    import mlx.core as mx

    chosen, endless = iter([*ids, 0]), request | {"max_tokens": len(ids), "stop": [], "stop_ids": []}
    forced = responses(engine, endless, sampler=lambda _: mx.array([next(chosen)])) if ids else ()
    return [listed(response.logprobs, response.token) for response in forced]


def forced_rows(engine: Json, prompt: Sequence[int], ids: Sequence[int]) -> list[Logprobs]:
    """By one pass over `ids`. Arrays are lazy, so the prompt's logits are never computed."""
    import mlx.core as mx
    from mlx_lm.models.cache import make_prompt_cache

    model, cache = engine["model"], make_prompt_cache(engine["model"])
    for first in range(0, len(prompt) - 1, 512):
        model(mx.array([prompt[:-1][first : first + 512]]), cache=cache)
        mx.eval([layer.state for layer in cache])
    return list(map(listed, model(mx.array([[prompt[-1], *ids[:-1]]]), cache=cache)[0], ids))


def start(speculative: bool) -> Json:
    return make_engine(MODEL, DTYPE, OPTIONS, DRAFTER if speculative else None, K)


def generate(engine: Json, wave: list[Json]) -> list[Json]:
    return [
        {"ids": [r.token for r in own], "text": "".join(r.text for r in own), "finish": own[-1].finish_reason}
        for own in (list(responses(engine, request)) for request in wave)
    ]


def decode(engine: Json, ids: list[int]) -> Any:
    return engine["tokenizer"].decode(ids, skip_special_tokens=True)


def regrets(engine: Json, request: Json, ids: list[int]) -> list[float]:
    rows = zip(followed_rows(engine, request, ids), ids, strict=False)
    return [max(row.values()) - row[token] for row, token in rows]

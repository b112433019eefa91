"""TensorRT-LLM's `LLM`: first what the adapter shares with repro.py, then the rest of the script."""

import copy
import os
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ..standalone import FILLED_IN, Json, give_up
from ..values import Counters
from .counters import of_result

VARIABLES = ARGUMENTS = KINDS = SPECULATION = DRAFTER = K = FILLED_IN
SUFFIX = "DecodingConfig"
# Two names for one setting. The second is the older.
DRAFTER_KEYS = ("speculative_model", "speculative_model_dir")
# MTP's k was the second of these until the 1.3 candidates, which take both.
K_KEYS = ("max_draft_len", "num_nextn_predict_layers")


def decoding_classes() -> dict[str, Any]:
    from tensorrt_llm import llmapi

    names = [name for name in dir(llmapi) if name.endswith(SUFFIX)]
    return {name.removesuffix(SUFFIX).lower(): getattr(llmapi, name) for name in names}


def named_for_release(known: Collection[str], drafter: str | None, k: int | None) -> Json:
    """The drafter and k, under the names that a decoding config has."""
    fields: Json = {} if k is None else {key: k for key in K_KEYS if key in known}
    return fields | {key: drafter for key in [key for key in DRAFTER_KEYS if key in known][:1] if drafter}


def folder_of(drafter: str | None) -> str | None:
    """The first releases take a drafter's folder only."""
    if drafter is None or Path(drafter).is_dir():
        return drafter and str(Path(drafter).absolute())
    from huggingface_hub import snapshot_download

    return str(snapshot_download(drafter))


def sampling_params(fields: Json, tokenizer: Any) -> Any:
    """A new one each time, since the engine changes it and its lists."""
    from tensorrt_llm import SamplingParams, llmapi

    fields = copy.deepcopy(fields)
    if isinstance(fields.get("guided_decoding"), dict):
        fields["guided_decoding"] = llmapi.GuidedDecodingParams(**fields["guided_decoding"])
    params = SamplingParams(**fields)
    # Given an end_id, the engine leaves strings untokenised and then fails on them.
    for key in fields.keys() & {"stop", "bad"} if "end_id" in fields else ():
        words = [fields[key]] if isinstance(fields[key], str) else fields[key] or ()
        setattr(
            params, f"_{key}_word_ids", [tokenizer.encode(word, add_special_tokens=False) for word in words]
        )
    return params


def read_stream(result: Any) -> Json:
    streamed: Json = {"ids": [], "text": ""}
    for part in result:
        streamed["ids"] += part.outputs[0].token_ids_diff
        streamed["text"] += part.outputs[0].text_diff
    return streamed


def run_alone(llm: Any, prompt: Sequence[int], params: Any, salted: bool) -> Any:
    """A reused prefix gives no logits, and a salt keeps it from being reused."""
    return llm.generate_async(
        list(prompt), params, **({"cache_salt": uuid.uuid4().hex} if salted else {})
    ).result()


def start(speculative: bool) -> Json:
    os.environ.update(VARIABLES | os.environ)
    try:
        from tensorrt_llm import LLM, llmapi

        arguments, config = (
            ARGUMENTS | {"kv_cache_config": llmapi.KvCacheConfig(**ARGUMENTS["kv_cache_config"])},
            None,
        )
        if speculative:
            kind = next(decoding_classes()[name] for name in KINDS if name in decoding_classes())
            config = kind(**SPECULATION, **named_for_release(kind.model_fields, folder_of(DRAFTER), K))
    except Exception as error:
        give_up(f"This TensorRT-LLM does not take the settings: {error!a}.")
    return {"llm": LLM(**arguments, speculative_config=config), "config": config, "results": []}


def generate(engine: Json, wave: list[Json]) -> list[Json]:
    llm, outputs = engine["llm"], []
    results = [
        llm.generate_async(r["prompt"], sampling_params(r["params"], llm.tokenizer), streaming=r["stream"])
        for r in wave
    ]
    for request, result in zip(wave, results, strict=True):
        streamed = {"streamed": read_stream(result)} if request["stream"] else {}
        out = result.result().outputs[0]
        outputs.append({"ids": list(out.token_ids), "text": out.text, "finish": out.finish_reason} | streamed)
        engine["results"].append(result)
    return outputs


def decode(engine: Json, ids: list[int]) -> Any:
    return engine["llm"].tokenizer.decode([token for token in ids if token >= 0], skip_special_tokens=True)


def counters(engine: Json) -> tuple[int, int]:
    total = Counters.total(of_result(result, engine["config"]) for result in engine["results"])
    return (total.drafted, total.accepted) if total else (0, 0)


def regrets(engine: Json, request: Json, ids: list[int]) -> list[float]:
    """By one pass over the prompt and the output. Its logits know nothing of penalties."""
    if not request["raw_logits"]:
        return []
    prompt = (request["prompt"] + ids[:-1])[: ARGUMENTS["max_seq_len"] - 1]
    params = sampling_params({"max_tokens": 1, "temperature": 0, "return_context_logits": True}, None)
    reuses = ARGUMENTS["kv_cache_config"].get("enable_block_reuse", True)
    rows = run_alone(engine["llm"], prompt, params, reuses).context_logits
    if len(rows) != len(prompt):
        give_up("The engine does not give the logits of the whole prompt.")
    rows = rows[len(request["prompt"]) - 1 :].float()
    return [float(row.max() - row[token]) for row, token in zip(rows, ids, strict=False)]

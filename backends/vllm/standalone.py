"""vLLM's `LLM`: first what the adapter shares with repro.py, then the rest of the script."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from ..standalone import FILLED_IN, Json, Logprobs, regrets_of, through_first_other
from .cpu import prepare_variables

ARGUMENTS = SPECULATION = IF_KNOWN = ON_CPU = VARIABLES = FILLED_IN


def sampling_params(fields: Json) -> Any:
    """JSON has neither integer keys nor vLLM's classes, such as StructuredOutputsParams."""
    import vllm

    made = dict(fields)
    for key, value in fields.items():
        kind = getattr(vllm.sampling_params, key.title().replace("_", "") + "Params", None)
        if isinstance(value, dict) and key == "logit_bias":
            made[key] = {int(token_id): float(bias) for token_id, bias in value.items()}
        elif isinstance(value, dict) and kind:
            made[key] = kind(**value)
    return vllm.SamplingParams(**made)


def by_id(rows: Iterable[Any]) -> list[Logprobs]:
    return [{token_id: entry.logprob for token_id, entry in row.items()} for row in rows]


def most_logprobs(llm: Any) -> int:
    most: int = llm.llm_engine.vllm_config.model_config.max_logprobs
    return min(most, 64) if most > 0 else 20


def decoded_rows(llm: Any, prompt: Sequence[int], fields: Json, ids: Sequence[int]) -> list[Logprobs]:
    """By the decoding loop, up to and including the first of `ids` that it does not choose."""
    params = sampling_params(fields | {"logprobs": most_logprobs(llm)})
    output = llm.generate([{"prompt_token_ids": list(prompt)}], params, use_tqdm=False)[0].outputs[0]
    return by_id(output.logprobs)[: through_first_other(output.token_ids, ids)]


def forced_rows(llm: Any, prompt: Sequence[int], ids: Sequence[int], count: int) -> list[Logprobs]:
    """By one pass over the prompt and as many of `ids` as fit."""
    whole = [*prompt, *ids][: llm.llm_engine.vllm_config.model_config.max_model_len - 1]
    params = sampling_params(
        {"max_tokens": 1, "temperature": 0, "prompt_logprobs": count, "detokenize": False}
    )
    (output,) = llm.generate([{"prompt_token_ids": whole}], params, use_tqdm=False)
    return by_id(list(output.prompt_logprobs)[len(prompt) :])


def start(speculative: bool) -> Any:
    os.environ.update(VARIABLES)
    arguments = (ON_CPU if prepare_variables() else {}) | ARGUMENTS
    import vllm

    known = vllm.EngineArgs.__dataclass_fields__
    arguments |= {key: value for key, value in IF_KNOWN[speculative].items() if key in known}
    return vllm.LLM(**arguments, speculative_config=SPECULATION if speculative else None)


def generate(llm: Any, wave: list[Json]) -> list[Json]:
    prompts = [{"prompt_token_ids": request["prompt"]} for request in wave]
    results = llm.generate(prompts, [sampling_params(request["params"]) for request in wave], use_tqdm=False)
    outputs = [result.outputs[0] for result in results]
    return [{"ids": list(out.token_ids), "text": out.text, "finish": out.finish_reason} for out in outputs]


def decode(llm: Any, ids: list[int]) -> Any:
    return llm.get_tokenizer().decode(ids, skip_special_tokens=True)


def counters(llm: Any) -> list[Any]:
    totals = {metric.name: getattr(metric, "value", None) for metric in llm.get_metrics()}
    return [totals[f"vllm:spec_decode_num_{kind}_tokens"] for kind in ("draft", "accepted")]


def regrets(llm: Any, request: Json, ids: list[int]) -> list[float]:
    decoded = decoded_rows(llm, request["prompt"], request["params"], ids)
    return regrets_of(
        ids, decoded, forced_rows(llm, request["prompt"], ids, 1) if request["raw_logits"] else []
    )

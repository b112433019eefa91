"""vLLM's `LLM`: first what the adapter shares with repro.py, then the rest of the script."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..standalone import FILLED_IN, Json, Logprobs, forbid_tf32, regrets_of, through_first_other
from .cpu import prepare_variables

ARGUMENTS = SPECULATION = IF_KNOWN = ON_CPU = VARIABLES = FILLED_IN
# The same engine core, but it steps only when told. In a process of its own it runs ahead while requests
# are still being added, so that no two runs have the same batches.
IN_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
# Prompt logprobs take about 8 bytes for each logit of a step, which vLLM sets aside only from 0.36.
LOGITS_IN_A_STEP = 2**26


def own_scheduler(llm: Any) -> Any:
    """None if the engine core is in another process."""
    return getattr(getattr(llm.llm_engine.engine_core, "engine_core", None), "scheduler", None)


@contextmanager
def short_steps(llm: Any, tokens: int) -> Iterator[bool]:
    """Makes the logits of a prompt that long fit in memory, and yields whether they do."""
    config, scheduler = llm.llm_engine.vllm_config, own_scheduler(llm)
    # A hybrid model's steps end at a block.
    rows = max(LOGITS_IN_A_STEP // config.model_config.get_vocab_size(), 2 * config.cache_config.block_size)
    usual = getattr(scheduler, "max_num_scheduled_tokens", None)
    if usual is None or not config.scheduler_config.enable_chunked_prefill:
        # The V2 runner takes 1,024 rows at a time by itself.
        in_a_step = min(tokens, config.scheduler_config.max_num_batched_tokens)
        yield in_a_step <= 2 * rows or runs_v2(config)
        return
    scheduler.max_num_scheduled_tokens = min(rows, usual)
    try:
        yield True
    finally:
        scheduler.max_num_scheduled_tokens = usual


def runs_v2(config: Any) -> bool:
    """Only the releases that choose between the two runners name their choice."""
    if hasattr(config, "use_v2_model_runner"):
        return bool(config.use_v2_model_runner)
    import vllm

    return bool(vllm.__version_tuple__[:2] >= (0, 35))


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
    """By one pass over the prompt and as many of `ids` as fit. None at all, if memory might run out."""
    whole = [*prompt, *ids][: llm.llm_engine.vllm_config.model_config.max_model_len - 1]
    params = sampling_params(
        {"max_tokens": 1, "temperature": 0, "prompt_logprobs": count, "detokenize": False}
    )
    with short_steps(llm, len(whole)) as fits:
        if not fits:
            return []
        (output,) = llm.generate([{"prompt_token_ids": whole}], params, use_tqdm=False)
    return by_id(list(output.prompt_logprobs)[len(prompt) :])


def start(speculative: bool) -> Any:
    os.environ.update(IN_PROCESS | os.environ | VARIABLES)
    arguments = (ON_CPU if prepare_variables() else {}) | ARGUMENTS
    if arguments.get("dtype") == "float32":
        forbid_tf32()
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

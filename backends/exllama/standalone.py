"""ExLlamaV2: first what the adapter shares with repro.py, then the rest of the script."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..standalone import FILLED_IN, Json, Logprobs, regrets_of, through_first_other
from .options import uses_spare

TARGET = DRAFTER = ARGUMENTS = REVISION = SPARE = FILLED_IN
COUNTS: list[list[int]] = []


def load(folder: str, plan: Json, tensor_parallel: bool) -> tuple[Any, Any]:
    """A model and its cache."""
    import exllamav2

    config = exllamav2.ExLlamaV2Config(folder)
    for name, value in plan["config"].items():
        setattr(config, name, value)
    config.arch_compat_overrides()
    model, kind, size = exllamav2.ExLlamaV2(config), getattr(exllamav2, plan["cache"]), plan["cache_size"]
    if tensor_parallel:
        model.load_tp(plan.get("gpu_split"), expect_cache_tokens=size, expect_cache_base=kind)
        return model, exllamav2.ExLlamaV2Cache_TP(model, base=kind, max_seq_len=size)
    if plan.get("gpu_split"):
        model.load(plan["gpu_split"])
        return model, kind(model, max_seq_len=size)
    cache = kind(model, max_seq_len=size, lazy=True)
    model.load_autosplit(cache)
    return model, cache


def make_generator(target: Json, drafter: Json | None, arguments: Json) -> Any:
    from exllamav2 import ExLlamaV2Tokenizer
    from exllamav2.generator import ExLlamaV2DynamicGenerator

    # The target comes first, so that it is split among the GPUs alike on both sides.
    model, cache = load(target["folder"], target, target["tensor_parallel"])
    if drafter:
        draft_model, draft_cache = load(drafter["folder"], drafter, False)
        arguments = arguments | {"draft_model": draft_model, "draft_cache": draft_cache}
    return ExLlamaV2DynamicGenerator(model, cache, ExLlamaV2Tokenizer(model.config), **arguments)


def make_job(generator: Any, request: Json, **more: Any) -> Any:
    import torch
    from exllamav2.generator import ExLlamaV2DynamicJob, ExLlamaV2Sampler

    settings = ExLlamaV2Sampler.Settings(**request["settings"])
    if request["bias"]:
        settings.token_bias = torch.zeros(generator.padded_vocab_size, dtype=torch.float)
        for token_id, bias in request["bias"]:
            settings.token_bias[token_id] = bias
    input_ids = torch.tensor([request["input_ids"]], dtype=torch.long)
    return ExLlamaV2DynamicJob(input_ids=input_ids, gen_settings=settings, **request["job"], **more)


def finish(generator: Any, jobs: list[Any]) -> list[Json]:
    """Runs the queue. For each job: its ids, text and logits, and its last result."""
    outputs: dict[int, Json] = {id(job): {"ids": [], "text": "", "logits": []} for job in jobs}
    while generator.num_remaining_jobs():
        for result in generator.iterate():
            output = outputs[id(result["job"])]
            output["text"] += result.get("text", "")
            # The stop token, and what was held back before it, come only under "held".
            for part in (result, result.get("held", {})):
                output["ids"] += part["token_ids"][0].tolist() if "token_ids" in part else []
                output["logits"] += list(part["logits"][0]) if "logits" in part else []
            if result["eos"]:
                output["last"] = result
    return list(outputs.values())


def forced_logits(generator: Any, prompt: list[int], ids: list[int]) -> Any:
    """A row for each of `ids`, from one pass. It borrows the generator's cache."""
    import torch

    model, cache = generator.model, generator.cache
    cache.current_seq_len = 0
    try:
        if prompt[:-1]:
            model.forward(torch.tensor([prompt[:-1]]), cache, preprocess_only=True)
        return model.forward(torch.tensor([prompt[-1:] + ids[:-1]]), cache)[0]
    finally:
        cache.current_seq_len = 0
        generator.reset_page_table()


def listed_rows(generator: Any, logits: Any, ids: Sequence[int]) -> list[Logprobs]:
    """The best logprobs, and that of each of `ids`. The padding is left out: the sampler never picks it."""
    size, rows = (
        min(generator.model.config.vocab_size, generator.tokenizer.get_vocab_size()),
        list[Logprobs](),
    )
    for row, token in zip(logits, ids, strict=False):
        logprobs = row[:size].float().cpu().log_softmax(-1)
        best = logprobs.topk(min(64, len(logprobs)))
        own = float(logprobs[token]) if 0 <= token < len(logprobs) else float("-inf")
        rows.append(dict(zip(best.indices.tolist(), best.values.tolist(), strict=True)) | {token: own})
    return rows


def decoded_rows(generator: Any, output: Json, ids: Sequence[int]) -> list[Logprobs]:
    """The sampler applies penalties and biases in place, so the logits that come back have them."""
    return listed_rows(generator, output["logits"], ids[: through_first_other(output["ids"], ids)])


def download(name: str, revision: str | None = None) -> str:
    """The engine reads only folders."""
    if Path(name).is_dir():
        return name
    from huggingface_hub import snapshot_download

    return str(
        snapshot_download(name, revision=revision, allow_patterns=["*.json", "*.safetensors", "*.model"])
    )


def start(speculative: bool) -> Any:
    drafter = DRAFTER | {"folder": download(DRAFTER["folder"])} if speculative and DRAFTER else None
    target = TARGET | {"folder": download(TARGET["folder"], REVISION)}
    return make_generator(target, drafter, ARGUMENTS[speculative])


def run_jobs(generator: Any, wave: list[Json], **more: Any) -> list[Json]:
    jobs = [make_job(generator, request, **more) for request in wave]
    generator.enqueue(jobs)
    return finish(generator, jobs)


def generate(generator: Any, wave: list[Json]) -> list[Json]:
    outputs = []
    for request, output in zip(wave, run_jobs(generator, wave), strict=True):
        ids, text, last = output["ids"], output["text"], output["last"]
        ending = "length" if last["eos_reason"] == "max_new_tokens" else "stop"
        if uses_spare(len(ids), ending, budget := request["job"]["max_new_tokens"] - SPARE, SPARE):
            ids, text, ending = ids[:budget], "", "length"
        COUNTS.append([last.get("accepted_draft_tokens", 0), last.get("rejected_draft_tokens", 0)])
        outputs.append({"ids": ids, "text": text, "finish": ending})
    return outputs


def decode(generator: Any, ids: list[int]) -> Any:
    import torch

    return generator.tokenizer.decode(torch.tensor([ids], dtype=torch.long))[0]


def counters(generator: Any) -> tuple[int, int]:
    return sum(map(sum, COUNTS)), sum(accepted for accepted, _ in COUNTS)


def regrets(generator: Any, request: Json, ids: list[int]) -> list[float]:
    decoded = decoded_rows(generator, run_jobs(generator, [request], return_logits=True)[0], ids)
    forced = forced_logits(generator, request["input_ids"], ids) if request["raw_logits"] else []
    return regrets_of(ids, decoded, listed_rows(generator, forced, ids))

"""The calls into ExLlamaV2. A bundle's repro.py gets these same functions, so each needs only `Any`."""

from typing import Any


def load(folder: str, plan: dict[str, Any], tensor_parallel: bool) -> tuple[Any, Any]:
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


def make_generator(target: dict[str, Any], drafter: dict[str, Any] | None, arguments: dict[str, Any]) -> Any:
    from exllamav2 import ExLlamaV2Tokenizer
    from exllamav2.generator import ExLlamaV2DynamicGenerator

    # The target comes first, so that it is split among the GPUs alike on both sides.
    model, cache = load(target["folder"], target, target["tensor_parallel"])
    if drafter:
        draft_model, draft_cache = load(drafter["folder"], drafter, False)
        arguments = arguments | {"draft_model": draft_model, "draft_cache": draft_cache}
    return ExLlamaV2DynamicGenerator(model, cache, ExLlamaV2Tokenizer(model.config), **arguments)


def make_job(generator: Any, request: dict[str, Any], **more: Any) -> Any:
    import torch
    from exllamav2.generator import ExLlamaV2DynamicJob, ExLlamaV2Sampler

    settings = ExLlamaV2Sampler.Settings(**request["settings"])
    if request["bias"]:
        settings.token_bias = torch.zeros(generator.padded_vocab_size, dtype=torch.float)
        for token_id, bias in request["bias"]:
            settings.token_bias[token_id] = bias
    input_ids = torch.tensor([request["input_ids"]], dtype=torch.long)
    return ExLlamaV2DynamicJob(input_ids=input_ids, gen_settings=settings, **request["job"], **more)


def finish(generator: Any, jobs: list[Any]) -> list[dict[str, Any]]:
    """Runs the queue. For each job: its ids, text and logits, and its last result."""
    outputs: dict[int, dict[str, Any]] = {id(job): {"ids": [], "text": "", "logits": []} for job in jobs}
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


def logprobs_of(generator: Any, logits: Any) -> Any:
    """Without the padding, which the sampler never picks."""
    size = min(generator.model.config.vocab_size, generator.tokenizer.get_vocab_size())
    return logits[:size].float().cpu().log_softmax(-1)

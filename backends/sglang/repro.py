"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence
from typing import Any

from ..repro import constants
from ..repro_http import BOTH_WAYS, CLIENT, root_of
from ..values import ModelInfo, Request, Setup, Spec
from . import bodies, settings

_LOCAL = """

def start(speculative):
    try:
        import sglang
    except ImportError as error:
        give_up(f"SGLang cannot be imported: {error!a}.")
    engine = sglang.Engine(**ARGUMENTS, **(SPECULATION if speculative else {}))
    return {"engine": engine, "about": engine.get_server_info()}


def together(engine, work, requests):
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    loop = engine["engine"].loop
    with ThreadPoolExecutor(len(requests)) as pool:
        waiting = [loop.run_in_executor(pool, work, engine, request) for request in requests]
        loop.run_until_complete(asyncio.wait(waiting))
    return [future.result() for future in waiting]


def ask(engine, body):
    import asyncio
    import copy

    async def chunks():
        answer = await engine["engine"].async_generate(**body)
        return [copy.deepcopy(chunk) async for chunk in answer] if body["stream"] else [answer]

    return asyncio.run_coroutine_threadsafe(chunks(), engine["engine"].loop).result()


def decode(engine, ids):
    return engine["engine"].tokenizer_manager.tokenizer.decode(ids, skip_special_tokens=True)
"""
_REMOTE = """

def start(speculative):
    return connect(SPEC_URL if speculative else PLAIN_URL, "/server_info")


def together(engine, work, requests):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        return list(pool.map(lambda request: work(engine, request), requests))


def ask(engine, body):
    return send(engine, "/generate", body)


def decode(engine, ids):
    return send(engine, "/v1/detokenize", {"tokens": ids})[0]["text"]
"""
_COMMON = '''

def complete(engine, request, stream):
    chunks, about, text, ids = ask(engine, request | {"stream": stream}), engine["about"], "", []
    new_text = about.get("incremental_streaming_output")
    for chunk in chunks:
        text += chunk["text"][0 if new_text else len(text) :]
        ids += chunk["output_ids"][0 if new_text or about.get("stream_output") else len(ids) :]
    meta, params = chunks[-1]["meta_info"], request["sampling_params"]
    engine.setdefault("metas", []).append(meta)
    if meta["finish_reason"]["type"] == "abort":
        raise ValueError(f"SGLang aborts the request: {meta['finish_reason']}")
    for index, token in enumerate(ids if params["ignore_eos"] else []):  # That ignores the stop ids too.
        if token in params["stop_token_ids"] and index >= params["min_new_tokens"]:
            return {"ids": ids[: index + 1], "text": "", "finish": "stop"}
    usage = meta["completion_tokens"]
    return {"ids": ids, "text": text, "finish": meta["finish_reason"]["type"], "usage": usage}


def generate(engine, wave):
    return together(engine, ANSWER, wave)


def counters(engine):
    drafted = ("spec_num_proposed_drafts", "spec_draft_token_num")
    accepted = ("spec_num_correct_drafts", "spec_accept_token_num")
    metas = engine.get("metas", [])
    return [sum(meta.get(new, meta.get(old, 0)) for meta in metas) for new, old in (drafted, accepted)]


def regrets(engine, request, ids):
    """By the decoding loop up to the first other token, and from there by one pass over the prompt."""
    prompt, found, listing = request["input_ids"], [], {"stream": False, "return_logprob": True}
    if not ALONE:  # With no plain server, the loop is what is in doubt.
        own = together(engine, ask, [request | listing | {"top_logprobs_num": 64}])[0][0]
        for token, chosen, row in zip(ids, own["output_ids"], own["meta_info"]["output_top_logprobs"]):
            row = {entry[1]: float("-inf") if entry[0] is None else entry[0] for entry in row}
            found.append(max(row.values()) - row.get(token, min(row.values())))
            if token != chosen:
                break
    if RAW_LOGITS[WAVES[-1].index(request)]:
        whole = {"input_ids": (prompt + ids)[:LONGEST_PROMPT], "sampling_params": {"max_new_tokens": 1}}
        listing |= {"top_logprobs_num": 1, "logprob_start_len": len(prompt) - 1}
        meta = together(engine, ask, [whole | listing])[0][0]["meta_info"]
        rows = zip(meta["input_top_logprobs"][1:], meta["input_token_logprobs"][1:])
        found += [best[0][0] - given[0] for best, given in rows][len(found) :]
    return found
'''


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    head = constants(
        **(_servers(setup) if setup.spec_url else _engine(setup, model, spec)),
        WAVES=[[_body(request) for request in wave] for wave in waves],
        ALONE=setup.spec_url is not None and setup.plain_url is None,
        LONGEST_PROMPT=model.context_length,
        RAW_LOGITS=[
            request.options.keys() <= set(bodies.NEUTRAL_OPTIONS) and not request.min_tokens
            for request in waves[-1]
        ],
    )
    streams = any(request.stream for wave in waves for request in wave)
    answer = "both_ways" if streams else "lambda engine, request: complete(engine, request, False)"
    driver = CLIENT + _REMOTE if setup.spec_url else _LOCAL
    return head + driver + _COMMON.replace("ANSWER", answer) + BOTH_WAYS * streams


def _body(request: Request) -> dict[str, Any]:
    params = bodies.sampling_params(request)
    return {"input_ids": request.prompt_ids, "sampling_params": params, "stream": request.stream}


def _engine(setup: Setup, model: ModelInfo, spec: Spec) -> dict[str, Any]:
    return {
        "ARGUMENTS": settings.engine_arguments(setup, model.engine_version),
        "SPECULATION": settings.speculation_arguments(spec),
    }


def _servers(setup: Setup) -> dict[str, Any]:
    from ..openai.adapter import DEFAULT_CONCURRENCY

    return {
        "PLAIN_URL": root_of(setup.plain_url or setup.spec_url or ""),
        "SPEC_URL": root_of(setup.spec_url or ""),
        "CONCURRENCY": setup.options.get("concurrency", DEFAULT_CONCURRENCY),
    }

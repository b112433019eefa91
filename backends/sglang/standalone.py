"""SGLang's `generate`: first what the adapter shares with repro.py, then the rest of the script."""

import asyncio
import math
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..http.standalone import Reply, answered, connect, together
from ..standalone import FILLED_IN, Json, Logprobs, length_at_stop, regrets_of, through_first_other

ARGUMENTS = SPECULATION = PLAIN_URL = SPEC_URL = CONCURRENCY = ALONE = LONGEST_PROMPT = VARIABLES = FILLED_IN
# The names from 1.0, and before.
DRAFTED = ("spec_num_proposed_drafts", "spec_draft_token_num")
ACCEPTED = ("spec_num_correct_drafts", "spec_accept_token_num")


def beside_loop(engine: Any, work: Callable[[Any], Reply], requests: Sequence[Any]) -> list[Reply]:
    """The engine's loop must run in the main thread, so the work waits for it in others."""
    with ThreadPoolExecutor(256) as pool:
        waiting = [engine.loop.run_in_executor(pool, work, request) for request in requests]
        if waiting:
            engine.loop.run_until_complete(asyncio.wait(waiting))
    return [future.result() for future in waiting]


def ask_engine(engine: Any, body: Mapping[str, Any]) -> list[Any]:
    """The chunks of one answer, for work that runs `beside_loop`."""

    async def chunks() -> list[Any]:
        answer = await engine.async_generate(**body)
        if not body.get("stream"):
            return [answer]
        # The engine goes on adding to the list of ids that it has handed out.
        return [{**chunk, "output_ids": list(chunk["output_ids"])} async for chunk in answer]

    return asyncio.run_coroutine_threadsafe(chunks(), engine.loop).result()


def joined(chunks: Sequence[Mapping[str, Any]], resolved: Mapping[str, Any]) -> tuple[list[int], str]:
    """Chunks are cumulative unless a setting says otherwise. The older setting covers only the ids."""
    new_text = resolved.get("incremental_streaming_output")
    new_ids = resolved.get("incremental_streaming_output", resolved.get("stream_output"))
    ids, text = list[int](), ""
    for chunk in chunks:
        text += chunk["text"][0 if new_text else len(text) :]
        ids += chunk["output_ids"][0 if new_ids else len(ids) :]
    return ids, text


def listed_rows(meta: Mapping[str, Any], part: str, ids: Sequence[int], skip: int = 0) -> list[Logprobs]:
    """`part` is "input" or "output". JSON has no infinity, so a banned token comes as null."""
    owns, bests = (meta[f"{part}_{name}_logprobs"][skip:] for name in ("token", "top"))
    rows = ((*(best or ()), (own[0], token)) for own, best, token in zip(owns, bests, ids, strict=False))
    return [{id_: -math.inf if logprob is None else logprob for logprob, id_, *_ in row} for row in rows]


class InProcess:
    def __init__(self, speculative: bool) -> None:
        os.environ.update(VARIABLES | os.environ)
        import sglang

        self.engine = sglang.Engine(**ARGUMENTS, **(SPECULATION if speculative else {}))
        self.resolved, self.metas = self.engine.get_server_info(), list[Json]()

    def each(self, work: Callable[[Any], Reply], requests: Sequence[Any]) -> list[Reply]:
        return beside_loop(self.engine, work, requests)

    def ask(self, body: Json) -> list[Any]:
        return ask_engine(self.engine, body)

    def text_of(self, ids: list[int]) -> Any:
        return self.engine.tokenizer_manager.tokenizer.decode(ids, skip_special_tokens=True)


class OverHttp:
    def __init__(self, speculative: bool) -> None:
        self.server = connect(SPEC_URL if speculative else PLAIN_URL, "/server_info")
        self.resolved, self.metas = self.server.chunks("/server_info")[0], list[Json]()

    def each(self, work: Callable[[Any], Reply], requests: Sequence[Any]) -> list[Reply]:
        return together(work, requests, CONCURRENCY)

    def ask(self, body: Json) -> list[Any]:
        return self.server.chunks("/generate", body)

    def text_of(self, ids: list[int]) -> Any:
        return self.server.chunks("/v1/detokenize", {"tokens": ids})[0]["text"]


def generate(engine: Any, wave: list[Json]) -> Any:
    def complete(body: Json, stream: bool) -> Json:
        chunks, params = engine.ask(body | {"stream": stream}), body["sampling_params"]
        (ids, text), meta = joined(chunks, engine.resolved), chunks[-1]["meta_info"]
        engine.metas.append(meta)
        if meta["finish_reason"]["type"] == "abort":
            raise ValueError(f"SGLang aborts the request: {meta['finish_reason']}")
        # SGLang's ignore_eos ignores the stop ids too.
        if params["ignore_eos"] and (
            end := length_at_stop(ids, params["stop_token_ids"], params["min_new_tokens"])
        ):
            return {"ids": ids[:end], "text": "", "finish": "stop"}
        return {
            "ids": ids,
            "text": text,
            "finish": meta["finish_reason"]["type"],
            "usage": meta["completion_tokens"],
        }

    def answer(request: Json) -> Json:
        body = request["body"]
        return answered(
            lambda stream: complete(body, stream), request["stream"], body["sampling_params"]["temperature"]
        )

    return engine.each(answer, wave)


def decode(engine: Any, ids: list[int]) -> Any:
    return engine.text_of(ids)


def counters(engine: Any) -> list[int]:
    return [sum(meta.get(new, meta.get(old, 0)) for meta in engine.metas) for new, old in (DRAFTED, ACCEPTED)]


def regrets(engine: Any, request: Json, ids: list[int]) -> list[float]:
    def listing(body: Json, count: int) -> Any:
        return engine.each(engine.ask, [body | {"return_logprob": True, "top_logprobs_num": count}])[0][0]

    prompt, decoded, forced = request["body"]["input_ids"], [], []
    # With no plain server, the decoding loop is what is in doubt.
    if not ALONE:
        own = listing(request["body"], 64)
        decoded = listed_rows(own["meta_info"], "output", own["output_ids"])
        decoded = decoded[: through_first_other(own["output_ids"], ids)]
    if request["raw_logits"]:
        whole = {"input_ids": (prompt + ids)[:LONGEST_PROMPT], "sampling_params": {"max_new_tokens": 1}}
        meta = listing(whole | {"logprob_start_len": len(prompt) - 1}, 1)["meta_info"]
        forced = listed_rows(meta, "input", ids, skip=1)
    return regrets_of(ids, decoded, forced)

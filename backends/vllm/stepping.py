"""Drives vLLM's engine step by step, so that requests can stream, join, be aborted and be preempted."""

from collections.abc import Callable
from typing import Any

from ..standalone import Json
from .standalone import sampling_params


class Reply:
    """One request of a wave, and what has come back for it."""

    def __init__(self, request: Json) -> None:
        self.request = request
        self.choices: dict[int, Any] = {}
        self.events: list[str] = ["streamed"] if request.get("stream") else []
        self.refusal: Exception | None = None

    @property
    def length(self) -> int:
        return max((len(choice.token_ids) for choice in self.choices.values()), default=0)

    def add(self, output: Any) -> None:
        if output.num_cached_tokens and not self.choices:
            self.events.append("prefix hit")
        for choice in output.outputs:
            # vLLM goes on writing to the lists that it hands out.
            choice.token_ids, choice.logprobs = list(choice.token_ids), list(choice.logprobs or ())
            if self.request.get("stream") and (before := self.choices.get(choice.index)):
                choice.text = before.text + choice.text
                choice.token_ids[:0], choice.logprobs[:0] = before.token_ids, before.logprobs
            self.choices[choice.index] = choice


def run_wave(llm: Any, wave: list[Json], is_refusal: Callable[[Exception], bool]) -> list[Reply]:
    from vllm.sampling_params import RequestOutputKind

    engine, replies = llm.llm_engine, [Reply(request) for request in wave]
    is_timed = any(request.keys() & {"join_after", "abort_after", "preempt_after"} for request in wave)
    whole = RequestOutputKind.CUMULATIVE if is_timed else RequestOutputKind.FINAL_ONLY
    waiting, running = list(replies), dict[str, Reply]()
    while waiting or running:
        furthest = max((reply.length for reply in running.values()), default=0)
        due = [reply for reply in waiting if reply.request.get("join_after", 0) <= furthest]
        for reply in due if running else due or list(waiting):
            waiting.remove(reply)
            name, params = str(next(llm.request_counter)), sampling_params(reply.request["params"])
            params.output_kind = RequestOutputKind.DELTA if reply.request.get("stream") else whole
            try:
                engine.add_request(name, {"prompt_token_ids": list(reply.request["prompt"])}, params)
            except Exception as error:
                if not is_refusal(error):
                    raise
                reply.refusal = error
                continue
            running[name] = reply
            if furthest:
                reply.events.append("joined")
        if running and _step(engine, running):
            llm.reset_prefix_cache(reset_running_requests=True)
            for reply in running.values():
                reply.events.append("preempted")
    return replies


def _step(engine: Any, running: dict[str, Reply]) -> bool:
    """Returns whether it is time to preempt."""
    preempt = False
    for output in engine.step():
        if (reply := running.get(output.request_id)) is None:
            continue
        before = reply.length
        reply.add(output)
        if output.finished:
            del running[output.request_id]
        elif 0 < reply.request.get("abort_after", 0) <= reply.length:
            engine.abort_request([output.request_id])
            running.pop(output.request_id).events.append("aborted")
        else:
            preempt |= before < reply.request.get("preempt_after", 0) <= reply.length
    return preempt


def generate_in_steps(llm: Any, wave: list[Json]) -> list[Json]:
    outputs = []
    for reply in run_wave(llm, wave, lambda _: False):
        choice, end = reply.choices[0], reply.request.get("abort_after")
        text, finish = ("", None) if end else (choice.text, choice.finish_reason)
        outputs.append({"ids": choice.token_ids[:end], "text": text, "finish": finish})
    return outputs

"""Drives vLLM's engine step by step, so that requests can stream, join, be aborted and be preempted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..standalone import Json
from .standalone import own_scheduler, sampling_params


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
    replies = [Reply(request) for request in wave]
    is_timed = any(request.keys() & {"join_after", "abort_after", "preempt_after"} for request in wave)
    waiting, running = list(replies), dict[str, Reply]()
    while waiting or running:
        furthest = max((reply.length for reply in running.values()), default=0)
        due = [reply for reply in waiting if reply.request.get("join_after", 0) <= furthest]
        due = due if running else due or list(waiting)
        with _paused(llm, len(due) > 1):
            for reply in due:
                waiting.remove(reply)
                try:
                    running[_add(llm, reply.request, is_timed)] = reply
                except Exception as error:
                    if not is_refusal(error):
                        raise
                    reply.refusal = error
                if furthest:
                    reply.events.append("joined")
        if running and _step(llm.llm_engine, running):
            llm.reset_prefix_cache(reset_running_requests=True)
            for reply in running.values():
                reply.events.append("preempted")
    return replies


@contextmanager
def _paused(llm: Any, wanted: bool) -> Iterator[None]:
    """An engine core in another process would begin on the first request while the rest are being added."""
    needed = wanted and own_scheduler(llm) is None
    if needed:
        llm.sleep(level=0, mode="keep")
    yield
    if needed:
        llm.wake_up(tags=["scheduling"])


def _add(llm: Any, request: Json, is_timed: bool) -> str:
    from vllm.sampling_params import RequestOutputKind

    name, params = str(next(llm.request_counter)), sampling_params(request["params"])
    whole = RequestOutputKind.CUMULATIVE if is_timed else RequestOutputKind.FINAL_ONLY
    params.output_kind = RequestOutputKind.DELTA if request.get("stream") else whole
    # Without its type it would be a raw prompt, which the engine is ceasing to take.
    llm.llm_engine.add_request(name, {"type": "token", "prompt_token_ids": list(request["prompt"])}, params)
    return name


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

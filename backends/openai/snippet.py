"""The engine's part of the snippet in a bundle's issue.md."""

from dataclasses import replace
from typing import Any

from ..http.flags import as_flags
from ..snippets import Snippet, SnippetJob, server, torch_models
from ..snippets.filling import Code, fill
from ..standalone import FILLED_IN, Json
from ..values import Request
from ..vllm import snippet as vllm
from ..vllm.speculation import speculative_config
from .bodies import TRTLLM_SERVE, make_body, serve_arguments, speculation_flags

READING = STREAMS = CHAT = FILLED_IN
_NEUTRAL = {"top_p": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0}


def _read(reply: Any, chunks: list[Any]) -> Any:
    if STREAMS:
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        if CHAT:
            deltas = [choice["delta"] for choice in choices]
            deltas += [call["function"] for delta in deltas for call in delta.get("tool_calls") or []]
            keys = ["content", "reasoning", "name", "arguments"]
            return ["".join(delta.get(key) or "" for delta in deltas).strip() for key in keys]
        else:
            return ["".join(choice["text"] for choice in choices), choices[-1]["finish_reason"]]
    elif READING == "ids":
        return reply["choices"][0]["token_ids"]
    elif READING == "choices":
        return len(reply["choices"])
    elif READING == "logprobs":
        if CHAT:
            return [token["logprob"] for token in reply["choices"][0]["logprobs"]["content"]]
        else:
            return reply["choices"][0]["logprobs"]["token_logprobs"]
    else:
        choice = reply["choices"][0]
        if CHAT:
            calls = [call["function"] for call in choice["message"].get("tool_calls") or []]
            return [choice["message"]["content"], calls, choice["finish_reason"], reply["usage"]]
        else:
            return [choice["text"], choice["finish_reason"], reply["usage"]]


def snippet(job: SnippetJob) -> Snippet | None:
    setup, is_chat = job.setup, isinstance(job.request.prompt, tuple)
    if any(r.aborted_of or isinstance(r.prompt, tuple) != is_chat for r in job.requests):
        return None
    if job.model.engine_version.startswith(TRTLLM_SERVE) or (job.tiny and (is_chat or setup.spec_url)):
        return None
    streams = job.request.stream and job.reading == "reply"
    path = "/v1/chat/completions" if is_chat else "/v1/completions"
    waves = [[_body(request, job, streams) for request in wave] for wave in job.waves]
    read = fill(_read, READING=job.reading, STREAMS=streams, CHAT=is_chat)
    if setup.spec_url:
        return server.asking(job, path, waves, read)
    models, model, drafter = torch_models.saved(job)
    arguments = serve_arguments(replace(setup, model=model))
    if job.device == "cpu" and not any("enforce" in word for word in arguments):
        arguments.append("--enforce-eager")
    arguments += as_flags(vllm.loading(job))
    flags = speculation_flags(speculative_config(replace(job.spec, model=drafter)))
    launch = server.launching(
        job, path, waves, read, command=["vllm", "serve", *arguments], speculation=flags
    )
    return replace(launch, models=models, variables=vllm.variables(job))


def _body(request: Request, job: SnippetJob, stream: bool) -> Json:
    if job.reading == "logprobs" and request.logprobs is None:
        request = replace(request, logprobs=1)
    extensions = {"return_token_ids": True} if job.reading == "ids" else {}
    _, body = make_body(request, job.setup.model if job.setup.spec_url else "", extensions, stream=stream)
    body.pop("stream_options", None)
    return {key: value for key, value in body.items() if value != _NEUTRAL.get(key, "")}

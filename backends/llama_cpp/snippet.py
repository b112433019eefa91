"""The engine's part of the snippet in a bundle's issue.md."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..http.flags import as_flags
from ..snippets import Project, Snippet, SnippetJob, server
from ..snippets.filling import fill
from ..standalone import FILLED_IN, Json
from ..values import Request
from .bodies import NEUTRAL_SAMPLING, completion_body
from .program import NAME, PATH_OPTION
from .settings import engine_options
from .speculation import speculation_options

PROJECT = Project(
    name="llama.cpp",
    title_prefix="Misc. bug: ",
    sections={
        "Name and Version": "environment",
        "Command line": "launch",
        "Problem description & steps to reproduce": "description reproduction expected",
        "Relevant log output": "log",
    },
    reminder="The form asks for the output of `llama-server --version`. The module is llama-server.",
    tests="tools/server/tests/unit",
)
READING = STREAMS = FILLED_IN


def _read(reply: Any, chunks: list[Any]) -> Any:
    if STREAMS:
        return ["".join(chunk["content"] for chunk in chunks), chunks[-1]["stop_type"]]
    elif READING == "ids":
        return reply["tokens"]
    else:
        return [reply["content"], reply["stop_type"], reply["tokens_predicted"]]


def snippet(job: SnippetJob) -> Snippet | None:
    if job.reading not in ("ids", "reply") or job.request.stop_token_ids:
        return None
    streams = job.request.stream and job.reading == "reply"
    drafter = ["--spec-draft-model", _file(job.spec.model)] if job.spec.model else []
    launch = server.launching(
        job,
        "/completion",
        [[_body(request, streams) for request in wave] for wave in job.waves],
        fill(_read, READING=job.reading, STREAMS=streams),
        command=[NAME, "--model", _file(job.setup.model), *as_flags(engine_options(job.setup))],
        speculation=[*as_flags(speculation_options(job.spec)), *drafter],
    )
    if PATH_OPTION not in job.setup.options:
        return launch
    program = Path(job.setup.options[PATH_OPTION])
    return replace(launch, path=str(program.parent if program.name == NAME else program))


def _file(model: str) -> str:
    """A bundled folder is one that we built."""
    return f"{model}/model.gguf" if model in ("./model", "./drafter") else model


def _body(request: Request, stream: bool) -> Json:
    body = completion_body(request) | ({"stream": True} if stream else {})
    # A greedy request is the same without them.
    idle = {} if request.temperature else NEUTRAL_SAMPLING
    return {
        key: value for key, value in body.items() if value not in (idle.get(key), []) and value is not False
    }

"""The snippet for a server: it launches one for each side, or asks two that run."""

import os
import shlex
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..http.standalone import HOST, KEY_VARIABLE, free_port, root_of
from ..standalone import FILLED_IN, Json
from . import Snippet, SnippetJob
from .filling import Code, fill, literal

COMMAND = URL = HEALTH = KEY = STREAMS = READ = SEND = RESULT = IS_LAST = BODY = BODIES = FILLED_IN


def _client() -> None:
    import contextlib
    import json
    import os
    import shlex
    import subprocess
    import time
    from concurrent.futures import ThreadPoolExecutor
    from urllib.request import Request, urlopen

    def ask(url: str, body: Json) -> Any:
        request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        if KEY:
            request.add_unredirected_header("Authorization", "Bearer " + os.environ[KEY])
        if STREAMS:
            chunks = [json.loads(line[6:]) for line in urlopen(request) if line.startswith(b"data: {")]
        else:
            reply = json.load(urlopen(request))
        READ

    if COMMAND:

        def generate(flags: str = "") -> Any:
            command = COMMAND
            server = subprocess.Popen(shlex.split(f"{command} {flags}"))
            try:
                while server.poll() is None:
                    time.sleep(1)
                    with contextlib.suppress(OSError), urlopen(HEALTH):
                        break
                url = URL
                SEND
                return RESULT
            finally:
                server.terminate()
                server.wait()

    else:

        def generate_at(url: str) -> Any:
            SEND
            return RESULT


def _sending(ask: Any, url: str) -> None:
    if BODIES:
        bodies = BODIES
        replies = list(ThreadPoolExecutor(32).map(lambda body: ask(url, body), bodies))
    else:
        body = BODY
        if not IS_LAST:
            ask(url, body)


def _code(job: SnippetJob, waves: Sequence[Sequence[Json]], read: Code, **values: Any) -> Code:
    sends = [
        fill(_sending, BODY=wave[0], BODIES=wave if wave[1:] else None, IS_LAST=wave is waves[-1])
        for wave in waves
    ]
    result = f"replies[{job.index}]" if waves[-1][1:] else "ask(url, body)"
    if job.samples:
        bodies = Code(f"{literal(waves[0])} * {job.samples}")
        sends, result = [fill(_sending, BODY=None, BODIES=bodies, IS_LAST=True)], "replies"
    streams = waves[-1][job.index].get("stream", False)
    return fill(
        _client, READ=read, STREAMS=streams, SEND=Code("\n".join(sends)), RESULT=Code(result), **values
    )


def asking(job: SnippetJob, path: str, waves: Sequence[Sequence[Json]], read: Code) -> Snippet | None:
    """For servers that run. `read` returns the reading from `reply`, or for a stream from `chunks`."""
    if not (job.setup.plain_url and job.setup.spec_url):
        return None
    key = KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else None
    plain, speculative = (
        f"generate_at({literal(root_of(url) + path)})" for url in (job.setup.plain_url, job.setup.spec_url)
    )
    code = _code(job, waves, read, COMMAND=None, KEY=key)
    return Snippet(models="", code=code, plain=plain, speculative=speculative)


def launching(
    job: SnippetJob,
    path: str,
    waves: Sequence[Sequence[Json]],
    read: Code,
    *,
    command: Sequence[str],
    speculation: Sequence[str],
) -> Snippet:
    """`speculation` are the flags that only one side adds to `command`."""
    # The usual port may be another server's, which the snippet would then ask.
    port = free_port()
    url, line = f"http://{HOST}:{port}", shlex.join([*command, "--host", HOST, "--port", str(port)])
    code = _code(job, waves, read, COMMAND=line, URL=url + path, HEALTH=f"{url}/health", KEY=None)
    plain = shlex.join(command)
    return Snippet(
        models="",
        code=code,
        speculative=f"generate({literal(shlex.join(speculation))})",
        launches=(plain, f"{plain} {shlex.join(speculation)}"),
    )

"""The engine's part of a bundle's repro.py: HTTP with the standard library alone."""

from collections.abc import Sequence
from typing import Any

from ..repro import constants
from ..repro_http import root_of
from ..values import ModelInfo, Request, Setup, Spec
from ..vllm.repro import ON_CPU
from ..vllm.speculation import speculative_config
from .bodies import EXTENSIONS, TRTLLM_SERVE, make_body, trtllm_body
from .flags import as_flags

_CONNECT = """

def start(speculative):
    key = os.environ.get("SPECPARITY_API_KEY", "").strip()
    try:
        return connect(SPEC_URL if speculative else PLAIN_URL, key)
    except Exception as error:
        give_up(f"The server does not answer: {error!a}.")
"""
_LAUNCH = """

def start(speculative):
    import secrets
    import socket
    import subprocess
    import time

    arguments = [os.path.abspath(MODEL) if os.path.exists(MODEL) else MODEL, *ARGUMENTS]
    if prepare_for_cpu() and not any("enforce" in argument for argument in ARGUMENTS):
        arguments.append("--enforce-eager")
    if os.path.exists(SPECULATION.get("model", "")):
        SPECULATION["model"] = os.path.abspath(SPECULATION["model"])
    arguments += ["--speculative-config", json.dumps(SPECULATION)] if speculative else []
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, key = free.getsockname()[1], secrets.token_urlsafe()
    vllm = "import sys; sys.path.pop(0); from vllm.entrypoints.cli.main import main; main()"
    server = subprocess.Popen(
        [sys.executable, "-c", vllm, "serve", *arguments, "--host", "127.0.0.1", "--port", str(port)],
        env=os.environ | {"VLLM_API_KEY": key},
        cwd=FOLDER if os.path.isdir(FOLDER) else None,
    )
    while server.poll() is None:
        try:
            return connect(f"http://127.0.0.1:{port}", key)
        except OSError:
            time.sleep(0.5)
    raise RuntimeError(f"The server exited with status {server.returncode}.")
"""
_CLIENT = """

def send(server, path, body=None, retries=4):
    import time
    from urllib import error, parse, request

    message = request.Request(server["url"] + path, body and json.dumps(body).encode())
    message.add_header("Content-Type", "application/json")
    if server["key"]:
        message.add_unredirected_header("Authorization", f"Bearer {server['key']}")
    local = parse.urlsplit(server["url"]).hostname in ("127.0.0.1", "localhost", "::1")
    try:
        with request.build_opener(request.ProxyHandler({} if local else None)).open(message) as reply:
            return reply.read().decode(errors="replace")
    except error.HTTPError as rejection:
        if retries and (rejection.code in (502, 503, 504) or 520 <= rejection.code <= 524):
            time.sleep(4 / retries)
            return send(server, path, body, retries - 1)
        if rejection.code in (401, 403, 429):
            give_up(f"HTTP {rejection.code}: the server needs another API key, or limits our rate.")
        raise ValueError(f"HTTP {rejection.code}: {rejection.read().decode(errors='replace')}") from None


def connect(url, key):
    server = {"url": url, "key": key}
    cards = json.loads(send(server, "/v1/models"))["data"]
    named = [card for card in cards if NAME in (card["id"], card.get("root"))]
    server["fields"] = {"model": (named if NAME else cards)[0]["id"]}
    try:  # A strict server rejects what is not in OpenAI's API.
        chat = "messages" in WAVES[0][0] and {"messages": [{"role": "user", "content": "a"}]}
        complete(server, (chat or {"prompt": "a"}) | EXTENSIONS | {"max_tokens": 1})
    except ValueError as error:
        if str(error).startswith("HTTP 4"):
            return server
    return server | {"fields": server["fields"] | EXTENSIONS}


def complete(server, body):
    path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    text = send(server, path, server["fields"] | body)
    events = [line[5:].strip() for line in text.split("\\n") if line.startswith("data:")]
    chunks = [json.loads(event) for event in (events if body.get("stream") else [text]) if event != "[DONE]"]
    if any("choices" not in chunk or chunk.get("error") for chunk in chunks):
        raise ValueError(f"The reply is not a completion: {text}")
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    parts = [choice.get("message") or choice.get("delta") or choice for choice in choices]
    calls = [call.get("function") or {} for part in parts for call in part.get("tool_calls") or []]
    keys = ("reasoning", "reasoning_content", "content", "text", "name", "arguments")
    finish = next((choice["finish_reason"] for choice in choices if choice.get("finish_reason")), None)
    if body.get("stream") and not finish and "[DONE]" not in events:
        raise ValueError("The stream was cut off.")
    return {
        "ids": [token for choice in choices for token in choice.get("token_ids") or []] or None,
        "text": "".join(part.get(key) or "" for key in keys for part in parts + calls),
        "finish": finish,
        "usage": (chunks[-1].get("usage") or {}).get("completion_tokens"),
    }


def generate(server, wave):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        return list(pool.map(lambda body: ANSWER(server, body), wave))
"""
_VLLM = """

def decode(server, ids):
    body = {"model": server["fields"]["model"], "tokens": ids}
    return json.loads(send(server, "/detokenize", body))["prompt"]


def counters(server):
    lines = send(server, "/metrics").splitlines()
    names = ("vllm:spec_decode_num_draft_tokens_total", "vllm:spec_decode_num_accepted_tokens_total")
    return [sum(float(line.split()[-1]) for line in lines if line.startswith(name)) for name in names]


def regrets(server, request, ids):
    prompt = PROMPT_IDS[WAVES[-1].index(request)]
    body = {"model": server["fields"]["model"], "prompt": (prompt + ids)[:LONGEST_PROMPT], "max_tokens": 1}
    reply = json.loads(send(server, "/v1/completions", body | {"prompt_logprobs": 1}))
    return [
        max(entry["logprob"] for entry in row.values()) - row[str(token)]["logprob"]
        for token, row in zip(ids, reply["choices"][0]["prompt_logprobs"][len(prompt) :])
    ]
"""
_BOTH_WAYS = '''

def both_ways(server, body):
    """A stream is held against the whole reply, unless a near-tie may have parted the two."""
    first = complete(server, body)
    if not body.get("stream") or body["temperature"]:
        return first
    whole_body = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
    whole = complete(server, whole_body)
    if whole["text"] != first["text"] and (whole["ids"] is None or whole["ids"] != first["ids"]):
        again = [complete(server, asked)["text"] for asked in (whole_body, body, body, whole_body)]
        if again != [reply["text"] for reply in (whole, first, first, whole)]:
            return first
    return whole | {"streamed": first}
'''


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    from .adapter import DEFAULT_CONCURRENCY

    launches, streams = setup.serve_arguments is not None, any(r.stream for wave in waves for r in wave)
    is_trtllm = model.engine_version.startswith(TRTLLM_SERVE)
    head = constants(
        **(_launch(setup, spec) if launches else _connection(setup)),
        NAME=None if launches else setup.model or None,
        CONCURRENCY=setup.options.get("concurrency", DEFAULT_CONCURRENCY),
        EXTENSIONS={} if is_trtllm else EXTENSIONS,
        LONGEST_PROMPT=model.context_length and model.context_length - 1,
        WAVES=[[_body(request, setup, is_trtllm) for request in wave] for wave in waves],
        PROMPT_IDS=[request.prompt_ids for request in waves[-1]],
    )
    client = _CLIENT.replace("ANSWER", "both_ways" if streams else "complete") + _BOTH_WAYS * streams
    client += "" if is_trtllm else _VLLM
    return head + (ON_CPU + _LAUNCH if launches else _CONNECT) + client


def _body(request: Request, setup: Setup, is_trtllm: bool) -> dict[str, Any]:
    _, body = (
        trtllm_body(request, "", stream=request.stream, ids="tokenizer" in setup.options)
        if is_trtllm
        else make_body(request, "", {}, stream=request.stream)
    )
    return {key: value for key, value in body.items() if key != "model"}


def _connection(setup: Setup) -> dict[str, Any]:
    urls = (setup.plain_url or setup.spec_url or "", setup.spec_url or "")
    plain, speculative = (root_of(url) for url in urls)
    return {"PLAIN_URL": plain, "SPEC_URL": speculative}


def _launch(setup: Setup, spec: Spec) -> dict[str, Any]:
    flags = as_flags({key: value for key, value in setup.options.items() if key != "concurrency"})
    return {
        "MODEL": setup.model,
        "ARGUMENTS": [
            *(setup.serve_arguments or ()),
            *flags,
            *(["--dtype", setup.dtype] if setup.dtype else []),
        ],
        "SPECULATION": speculative_config(spec),
        "FOLDER": setup.serve_folder or "",
    }

"""The HTTP client of a repro.py that talks to servers which already run."""

import re

KEY_VARIABLE = "SPECPARITY_API_KEY"
#: What a proxy answers when it has lost the server, or its patience. Those from 520 are Cloudflare's.
GATEWAY_ERRORS = (502, 504, 520, 521, 522, 523, 524)
#: Defines `connect(url, path)`, which gives a server, and `send(server, path, body)`, which gives chunks.
CLIENT = """

def connect(url, path):
    server = {"url": url, "key": os.environ.get("SPECPARITY_API_KEY", "").strip()}
    try:
        return server | {"about": send(server, path)[0]}
    except Exception as error:
        give_up(f"The server does not answer: {error!a}.")


def send(server, path, body=None, retries=4):
    import time
    from urllib import error, parse, request

    headers = {"Content-Type": "application/json"}
    message = request.Request(server["url"] + path, body and json.dumps(body).encode(), headers)
    if server["key"]:
        message.add_unredirected_header("Authorization", f"Bearer {server['key']}")
    local = parse.urlsplit(server["url"]).hostname in ("127.0.0.1", "localhost", "::1")
    try:
        with request.build_opener(request.ProxyHandler({} if local else None)).open(message) as reply:
            text = reply.read().decode(errors="replace")
    except error.HTTPError as rejection:
        if retries and (rejection.code in (502, 503, 504) or 520 <= rejection.code <= 524):
            time.sleep(4 / retries)
            return send(server, path, body, retries - 1)
        if rejection.code in (401, 403, 429):
            give_up(f"HTTP {rejection.code}: the server needs another API key, or limits our rate.")
        raise ValueError(f"HTTP {rejection.code}: {rejection.read().decode(errors='replace')}") from None
    events = [line[5:].strip() for line in text.split("\\n") if line.startswith("data:")]
    chunks = [json.loads(event) for event in events or [text] if event != "[DONE]"]
    if any(chunk.get("error") for chunk in chunks) or (events and "[DONE]" not in events):
        raise ValueError(f"The reply has an error, or was cut off: {text[-400:]}")
    return chunks
"""
#: Defines `both_ways(engine, request)`, given `complete(engine, request, stream)`.
BOTH_WAYS = '''

def both_ways(engine, request):
    """A stream is held against the whole reply, unless a near-tie may have parted the two."""
    first = complete(engine, request, request["stream"])
    if not request["stream"] or request.get("sampling_params", request)["temperature"]:
        return first
    whole = complete(engine, request, False)
    if whole["text"] != first["text"] and (whole["ids"] is None or whole["ids"] != first["ids"]):
        for reply in (whole, first, first, whole):
            if complete(engine, request, reply is first)["text"] != reply["text"]:
                return reply
    return whole | {"streamed": first}
'''


def root_of(url: str) -> str:
    return re.sub(r"(/v1)?(/chat)?(/completions)?/*$", "", url)

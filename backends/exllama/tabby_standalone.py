"""TabbyAPI, for a bundle's repro.py."""

import os

from ..http.standalone import GATEWAY_ERRORS, Connection, answered, connect, together
from ..standalone import FILLED_IN, Json, give_up
from .options import uses_spare

PLAIN_URL = SPEC_URL = CONCURRENCY = SPARE = FILLED_IN


def start(speculative: bool) -> Connection:
    """It never reloads a server, so the plain side has to be another one."""
    plain_url = os.environ.get("PLAIN_URL") or PLAIN_URL
    if plain_url == SPEC_URL:
        give_up("Set the variable PLAIN_URL to a second server, with the same model and no drafter.")
    # TabbyAPI answers 503 to a failed generation, which a second try would hide.
    return connect(SPEC_URL if speculative else plain_url, "/v1/model", GATEWAY_ERRORS)


def generate(server: Connection, wave: list[Json]) -> list[Json]:
    def spelt(ids: list[int]) -> str:
        return str(server.chunks("/v1/token/decode", {"tokens": ids})[0]["text"]) if ids else ""

    def complete(request: Json, stream: bool) -> Json:
        body: Json = request | {"stream": stream}
        if "tokens" in body:
            body["prompt"] = spelt(body.pop("tokens"))
        reply, budget = server.completion(body), body["max_tokens"] - SPARE
        if not uses_spare(reply["usage"], reply["finish"], budget, SPARE):
            return reply
        (encoded,) = server.chunks("/v1/token/encode", {"text": reply["text"], "add_bos_token": False})
        return {"ids": None, "text": spelt(encoded["tokens"][:budget]), "finish": "length"}

    def answer(request: Json) -> Json:
        return answered(lambda stream: complete(request, stream), request["stream"], request["temperature"])

    return together(answer, wave, CONCURRENCY)

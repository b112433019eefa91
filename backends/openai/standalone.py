"""An OpenAI-compatible server, for a bundle's repro.py."""

import os
import sys
import time
from typing import Any

from ..http.standalone import Connection, answered, connect, launch, together
from ..standalone import FILLED_IN, WAVES, Json, Logprobs, forbid_tf32, give_up, regrets_of
from ..vllm.cpu import prepare_variables

PLAIN_URL = SPEC_URL = LAUNCH = NAME = CONCURRENCY = EXTENSIONS = LONGEST_PROMPT = PROMPT_IDS = FILLED_IN
reach = FILLED_IN
# Unlike `python -m`, this keeps the script's folder off the import path, as the `vllm` command does.
RUN_VLLM = "import sys; sys.path.pop(0); from vllm.entrypoints.cli.main import main; main()"
# A busy server takes dozens of decoding steps in this time.
IDLE_SECONDS = 0.5
#: A server, and the fields that each request to it gets.
Served = tuple[Connection, Json]


def serve_command(python: str, arguments: list[str], on_cpu: bool) -> list[str]:
    eager = ["--enforce-eager"] if on_cpu and not any("enforce" in word for word in arguments) else []
    return [python, "-c", RUN_VLLM, "serve", *arguments, *eager]


def prompt_rows(reply: Any, skip: int) -> list[Logprobs]:
    listed = reply["choices"][0]["prompt_logprobs"][skip:]
    return [{int(token): entry["logprob"] for token, entry in row.items()} for row in listed]


def reach_by_url(speculative: bool) -> Connection:
    return connect(SPEC_URL if speculative else PLAIN_URL, "/v1/models")


def reach_by_launch(speculative: bool) -> Connection:
    arguments = LAUNCH["arguments"] + (LAUNCH["speculation"] if speculative else [])
    folder = LAUNCH["folder"] if os.access(LAUNCH["folder"], os.F_OK) else None
    # The server may run in another folder than this one, which has the bundle's models.
    arguments = [word.replace("<bundle>", os.path.realpath(".")) for word in arguments]
    if "float32" in arguments:
        forbid_tf32()
    return launch(
        serve_command(sys.executable, arguments, prepare_variables()), os.environ, "VLLM_API_KEY", folder
    )


def start(speculative: bool) -> Served:
    server = reach(speculative)
    cards = server.chunks("/v1/models")[0]["data"]
    fields = {"model": next(card for card in cards if NAME in (None, card["id"], card.get("root")))["id"]}
    probe: Json = (
        {"messages": [{"role": "user", "content": "a"}]} if "messages" in WAVES[0][0] else {"prompt": "a"}
    )
    try:
        server.completion(fields | probe | EXTENSIONS | {"max_tokens": 1})
    except ValueError as error:
        # A strict server rejects what is not in OpenAI's API.
        if 400 <= getattr(error.__context__, "code", 0) < 500:
            return server, fields
    return server, fields | EXTENSIONS


def generate(served: Served, wave: list[Json]) -> list[Json]:
    server, fields = served

    def answer(body: Json) -> Json:
        whole = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
        return answered(
            lambda stream: server.completion(fields | (body if stream else whole)),
            "stream" in body,
            body["temperature"],
        )

    return together(answer, wave, CONCURRENCY)


def decode(served: Served, ids: list[int]) -> str:
    return str(served[0].chunks("/detokenize", {"model": served[1]["model"], "tokens": ids})[0]["prompt"])


def counters(served: Served) -> list[float]:
    def totals() -> list[float]:
        time.sleep(IDLE_SECONDS)
        lines = served[0].send("/metrics").splitlines()
        names = ("vllm:spec_decode_num_draft_tokens_total", "vllm:spec_decode_num_accepted_tokens_total")
        return [sum(float(line.split()[-1]) for line in lines if line.startswith(name)) for name in names]

    if (counts := totals()) != totals():
        give_up("Other clients' requests move the server's counters.")
    return counts


def regrets(served: Served, request: Json, ids: list[int]) -> list[float]:
    prompt = PROMPT_IDS[WAVES[-1].index(request)]
    body = {"model": served[1]["model"], "prompt": (prompt + ids)[:LONGEST_PROMPT], "max_tokens": 1}
    (reply,) = served[0].chunks("/v1/completions", body | {"prompt_logprobs": 1})
    return regrets_of(ids, [], prompt_rows(reply, len(prompt)))

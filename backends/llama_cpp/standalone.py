"""llama-server's own API: first what the adapter shares with repro.py, then the rest of the script."""

import math
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..http.standalone import Connection, answered, launch, together
from ..standalone import FILLED_IN, Json, Logprobs, give_up, length_at_stop

SERVER = MODEL = DRAFTER = FLAGS = SPECULATION = SPECIAL_IDS = FILLED_IN
FINISH_REASONS = {"eos": "stop", "word": "stop", "limit": "length"}
# Scores after the logits processors come only after the temperature too, and 0 leaves one token. At this
# one, sampling is greedy but for gaps under 0.1 nats, and float32 still holds a token 1.7 nats behind.
COLD = 0.02
LEAST_PROBABILITY = 1e-38
# Makes a greedy request list its scores after the logits processors.
SCORED = {
    "temperature": COLD,
    "seed": 0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "stop": [],
    "n_probs": 64,
    "post_sampling_probs": True,
    "backend_sampling": False,
}
# With these, a request cannot be taken up again from the middle of its output.
STATEFUL_OPTIONS = ("grammar", "json_schema")


def read_reply(chunks: list[Json], stream: bool) -> Json:
    ids, last = [token for chunk in chunks for token in chunk["tokens"]], chunks[-1]
    # Both counts are left out when nothing was drafted.
    drafted = last["timings"].get("draft_n", 0)
    return {
        # A stream leaves out the ids of tokens that end within a character.
        "ids": None if stream and len(ids) < last["tokens_predicted"] else ids,
        "text": "".join(chunk["content"] for chunk in chunks),
        "finish": FINISH_REASONS.get(last["stop_type"], last["stop_type"]),
        "usage": last["tokens_predicted"],
        "drafts": [drafted, last["timings"]["draft_n_accepted"] if drafted else 0],
    }


def lacks_only_the_end(streamed: str, whole: str) -> bool:
    """With or without speculation, a stream never sends the last tokens if they end within a character."""
    return whole.endswith("\ufffd") and whole.startswith(streamed)


def cold_rows(reply: Json, ids: Sequence[int]) -> Iterator[tuple[Logprobs, float]]:
    """Of a SCORED reply, as far as it agrees with `ids`: each row, and the most that an unlisted token has.

    They are back at temperature 1. The gaps are exact; the level is not, since most tokens are missing.
    """
    entries = list(reply.get("completion_probabilities", ()))
    for emitted, token in zip(reply["tokens"], ids, strict=False):
        if entries and entries[0]["id"] == emitted:
            probs = {item["id"]: item["prob"] for item in entries.pop(0)["top_probs"] if item["prob"]}
            level = math.log(sum(prob**COLD for prob in probs.values()))
            least = min(*probs.values(), 1 if len(probs) == SCORED["n_probs"] else LEAST_PROBABILITY)
            yield (
                {id_: COLD * math.log(prob) - level for id_, prob in probs.items()},
                COLD * math.log(least) - level,
            )
        elif emitted == token:
            # Half a character gets no entry, but it is the engine's own choice.
            yield {emitted: 0.0}, 0.0
        if emitted != token:
            return


def find_server() -> str:
    """Set LLAMA_SERVER to try another build."""
    places = [
        SERVER,
        Path(SERVER, "llama-server"),
        "llama-server",
        Path(sys.executable).with_name("llama-server"),
    ]
    found = filter(
        None, map(shutil.which, [os.environ["LLAMA_SERVER"]] if "LLAMA_SERVER" in os.environ else places)
    )
    return str(
        next(found, None) or give_up("There is no llama-server. Put it on PATH, or name it in LLAMA_SERVER.")
    )


def find_model(name: str) -> str:
    files = sorted(Path(name).glob("*.gguf")) if Path(name).is_dir() else [Path(name)]
    files = [file for file in files if file.is_file() and "mmproj" not in file.name]
    return str(files[0]) if files else give_up(f"There is no model at {name}.")


def start(speculative: bool) -> Json:
    command = [find_server(), "--model", find_model(MODEL), *FLAGS]
    if speculative:
        command += SPECULATION + (["--spec-draft-model", find_model(DRAFTER)] if DRAFTER else [])
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_ARG_")}
    try:
        server = launch(command, env, "LLAMA_API_KEY", None)
    except ChildProcessError as error:
        if (error.errno or 0) > 0:
            give_up("The server does not take these flags or models.")
        raise
    (slots,) = server.chunks("/slots")
    if slots[0]["speculative"] != speculative:
        give_up("The server does not speculate as it was told to.")
    return {"server": server, "slots": len(slots), "context": slots[0]["n_ctx"], "drafts": []}


def generate(engine: Json, wave: list[Json]) -> list[Json]:
    server: Connection = engine["server"]

    def answer(request: Json) -> Json:
        body = request["body"]
        output = answered(
            lambda stream: read_reply(server.chunks("/completion", body | {"stream": stream}), stream),
            request["stream"],
            body["temperature"],
        )
        engine["drafts"].append(output["drafts"])
        if length := length_at_stop(output["ids"] or [], request["stop_ids"]):
            return {"ids": output["ids"][:length], "text": "", "finish": "stop"}
        if "streamed" in output and lacks_only_the_end(output["streamed"]["text"], output["text"]):
            output["streamed"]["text"] = output["text"]
        return output

    return together(answer, wave, engine["slots"])


def regrets(engine: Json, request: Json, ids: list[int]) -> list[float]:
    """Where the server chooses another token, a new request takes up from the given one."""
    found: list[float] = []
    body = request["body"]
    while rest := ids[len(found) : engine["context"] - len(body["prompt"])]:
        asked = body | SCORED | {"prompt": body["prompt"] + ids[: len(found)], "n_predict": len(rest)}
        rows = list(cold_rows(engine["server"].chunks("/completion", asked)[0], rest))
        found += [
            max(row.values()) - row.get(token, most) for (row, most), token in zip(rows, rest, strict=False)
        ]
        if not rows or body.keys() & set(STATEFUL_OPTIONS):
            break
    return found


def decode(engine: Json, ids: list[int]) -> Any:
    shown = [token for token in ids if token not in SPECIAL_IDS]
    return engine["server"].chunks("/detokenize", {"tokens": shown})[0]["content"]


def counters(engine: Json) -> list[int]:
    return [sum(drafts[place] for drafts in engine["drafts"]) for place in (0, 1)]

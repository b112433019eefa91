"""The engine's part of a bundle's repro.py. It needs llama-server and Python's standard library."""

from collections.abc import Sequence

from ..repro import constants
from ..values import ModelInfo, Request, Setup, Spec
from .bodies import FINISH_REASONS, LEAST_PROBABILITY, SCORED, STATEFUL_OPTIONS, completion_body
from .program import NAME, PATH_OPTION
from .settings import as_flags, engine_options
from .speculation import speculation_options

_FUNCTIONS = '''

def find_server():
    """Set LLAMA_SERVER to try another build."""
    import shutil

    if "LLAMA_SERVER" in os.environ:
        places = [os.environ["LLAMA_SERVER"]]
    else:
        places = [SERVER, os.path.join(SERVER, "llama-server"), "llama-server"]
        places.append(os.path.join(os.path.dirname(sys.executable), "llama-server"))
    found = next(filter(None, map(shutil.which, places)), None)
    return found or give_up("There is no llama-server. Put it on PATH, or name it in LLAMA_SERVER.")


def find_model(path):
    import glob

    files = sorted(glob.glob(glob.escape(path) + "/*.gguf")) if os.path.isdir(path) else [path]
    files = [file for file in files if os.path.isfile(file) and "mmproj" not in os.path.basename(file)]
    return files[0] if files else give_up(f"There is no model at {path}.")


def start(speculative):
    import contextlib, socket, subprocess, time

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    command = [find_server(), "--model", find_model(MODEL), *FLAGS]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    if speculative:
        command += SPECULATION + (["--spec-draft-model", find_model(DRAFTER)] if DRAFTER else [])
    env = {k: v for k, v in os.environ.items() if not k.startswith(("LLAMA_ARG_", "LLAMA_API_"))}
    server = subprocess.Popen(command, env=env)
    engine = {"port": port, "drafted": 0, "accepted": 0}
    while server.poll() is None:
        with contextlib.suppress(OSError, RuntimeError):
            slots = json.loads(call(engine, "/slots"))
            if slots[0]["speculative"] != speculative:
                give_up("The server does not speculate as it was told to.")
            return engine | {"slots": len(slots), "context": slots[0]["n_ctx"]}
        time.sleep(0.05)
    if server.returncode > 0:
        give_up("The server does not take these flags or models.")
    raise RuntimeError(f"The server died with status {server.returncode}.")


def call(engine, path, body=None):
    import http.client

    connection = http.client.HTTPConnection("127.0.0.1", engine["port"])
    connection.request("POST" if body else "GET", path, body and json.dumps(body))
    response = connection.getresponse()
    text = response.read().decode(errors="replace")
    if response.status != 200:
        raise RuntimeError(text)
    return text


def complete(engine, body):
    text = call(engine, "/completion", body)
    lines = [line[5:] for line in text.split("\\n") if line.startswith("data:")] or [text]
    chunks = [json.loads(line) for line in lines]
    ids, last = [token for chunk in chunks for token in chunk["tokens"]], chunks[-1]
    return {
        # A stream leaves out the ids of tokens that end within a character.
        "ids": None if body.get("stream") and len(ids) < last["tokens_predicted"] else ids,
        "text": "".join(chunk["content"] for chunk in chunks),
        "finish": FINISH_REASONS.get(last["stop_type"], last["stop_type"]),
        "usage": last["tokens_predicted"],
        "drafts": (last["timings"].get("draft_n", 0), last["timings"].get("draft_n_accepted", 0)),
    }


def generate(engine, wave):
    from concurrent.futures import ThreadPoolExecutor

    def answer(request):
        streamed = request.get("stream") and complete(engine, request["body"] | {"stream": True})
        sampled = streamed and request["body"]["temperature"]
        output = streamed if sampled else complete(engine, request["body"])
        # The server has no stop ids, so the output is cut here.
        for length, token in enumerate(output["ids"] or [], start=1):
            if token in request.get("stop_ids", []):
                return output | {"ids": output["ids"][:length], "text": "", "finish": "stop", "usage": None}
        if streamed and output["text"].endswith("\\ufffd") and output["text"].startswith(streamed["text"]):
            streamed["text"] = output["text"]  # A stream never sends an end that is half a character.
        return output | {"streamed": streamed} if streamed and not sampled else output

    with ThreadPoolExecutor(engine["slots"]) as pool:
        outputs = list(pool.map(answer, wave))
    for output in outputs:
        engine["drafted"] += output["drafts"][0]
        engine["accepted"] += output["drafts"][1]
    return outputs


def regrets(engine, request, ids):
    """Scores after the logits processors need a temperature, so it is one that is all but greedy.

    A token that is not listed at that temperature gets the least regret that it can have.
    """
    import math

    found, body = [], request["body"]
    ids = ids[: engine["context"] - len(body["prompt"])]
    while (done := len(found)) < len(ids):
        rest = {"prompt": body["prompt"] + ids[:done], "n_predict": len(ids) - done}
        reply = json.loads(call(engine, "/completion", body | SCORED | rest))
        entries = reply.get("completion_probabilities", [])
        for emitted, token in zip(reply["tokens"], ids[done:]):
            # Half a character gets no entry.
            listed = entries.pop(0)["top_probs"] if entries and entries[0]["id"] == emitted else None
            if not listed and emitted != token:
                return found
            probs = {item["id"]: item["prob"] for item in listed} if listed else {token: 1}
            least = min(probs.values()) if len(probs) == SCORED["n_probs"] else LEAST_PROBABILITY
            found.append(SCORED["temperature"] * math.log(max(probs.values()) / probs.get(token, least)))
            if emitted != token:
                break
        if len(found) == done or any(option in body for option in STATEFUL):
            break
    return found


def decode(engine, ids):
    shown = [token for token in ids if token not in SPECIAL_IDS]
    return json.loads(call(engine, "/detokenize", {"tokens": shown}))["content"]


def counters(engine):
    return engine["drafted"], engine["accepted"]
'''


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str:
    return (
        constants(
            SERVER=str(setup.options.get(PATH_OPTION, NAME)),
            MODEL=setup.model,
            DRAFTER=spec.model,
            FLAGS=as_flags(engine_options(setup)),
            SPECULATION=as_flags(speculation_options(spec)),
            SPECIAL_IDS=model.vocabulary.special_ids,
            FINISH_REASONS=FINISH_REASONS,
            SCORED=SCORED,
            LEAST_PROBABILITY=LEAST_PROBABILITY,
            STATEFUL=STATEFUL_OPTIONS,
            WAVES=[[_item(request) for request in wave] for wave in waves],
        )
        + _FUNCTIONS
    )


def _item(request: Request) -> dict[str, object]:
    item = {"body": completion_body(request), "stream": request.stream, "stop_ids": request.stop_token_ids}
    return {key: value for key, value in item.items() if value}

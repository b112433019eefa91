"""The engine's part of a bundle's repro.py."""

import inspect
from collections.abc import Sequence

from ..repro import constants
from ..repro_http import BOTH_WAYS, CLIENT, root_of
from ..values import ModelInfo, Request, Setup, Spec
from . import driving, plans
from .options import spare_tokens
from .tabby_bodies import make_body

_V2 = '''

def start(speculative):
    try:
        import exllamav2
    except ImportError as error:
        give_up(f"ExLlamaV2 cannot be imported: {error!a}.")
    for plan in filter(None, [TARGET, DRAFTER]):
        if not os.path.isdir(plan["folder"]):
            from huggingface_hub import snapshot_download

            revision = REVISION if plan is TARGET else None
            plan["folder"] = snapshot_download(plan["folder"], revision=revision, allow_patterns=MODEL_FILES)
    return make_generator(TARGET, DRAFTER if speculative else None, ARGUMENTS[speculative])


def run_jobs(generator, wave, **more):
    jobs = [make_job(generator, request, **more) for request in wave]
    generator.enqueue(jobs)
    return finish(generator, jobs)


def generate(generator, wave):
    outputs = []
    for request, output in zip(wave, run_jobs(generator, wave)):
        ids, text, last = output["ids"], output["text"], output["last"]
        ending = "length" if last["eos_reason"] == "max_new_tokens" else "stop"
        budget = request["job"]["max_new_tokens"] - SPARE
        if SPARE and (budget < len(ids) <= budget + SPARE or (len(ids), ending) == (budget, "length")):
            ids, text, ending = ids[:budget], "", "length"
        COUNTS.append([last.get("accepted_draft_tokens", 0), last.get("rejected_draft_tokens", 0)])
        outputs.append({"ids": ids, "text": text, "finish": ending})
    return outputs


def decode(generator, ids):
    import torch

    return generator.tokenizer.decode(torch.tensor([ids], dtype=torch.long))[0]


def counters(generator):
    return sum(map(sum, COUNTS)), sum(accepted for accepted, _ in COUNTS)


def regrets(generator, request, ids):
    """By the decoding loop up to the first other token, and from there by one pass over the prompt."""
    (own,) = run_jobs(generator, [request], return_logits=True)
    agreed = next((n for n, (left, right) in enumerate(zip(own["ids"], ids)) if left != right), len(ids))
    rows = own["logits"][: agreed + 1]
    if RAW_LOGITS[WAVES[-1].index(request)]:
        rows += list(forced_logits(generator, request["input_ids"], ids))[len(rows) :]
    pairs = zip((logprobs_of(generator, row) for row in rows), ids)
    return [float(row.max() - row[token]) if token < len(row) else float("inf") for row, token in pairs]
'''
_TABBY = '''

def start(speculative):
    """It never reloads a server, so the plain side has to be another one."""
    plain_url = os.environ.get("PLAIN_URL") or PLAIN_URL
    if not plain_url:
        give_up("Set the variable PLAIN_URL to a second server, with the same model and no drafter.")
    return connect(SPEC_URL if speculative else plain_url, "/v1/model")


def spelt(server, ids):
    return send(server, "/v1/token/decode", {"tokens": ids})[0]["text"] if ids else ""


def complete(server, request, stream):
    body = request | {"stream": stream}
    if "tokens" in body:
        body["prompt"] = spelt(server, body.pop("tokens"))
    chunks = send(server, "/v1/chat/completions" if "messages" in body else "/v1/completions", body)
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    parts = [choice.get("message") or choice.get("delta") or choice for choice in choices]
    text = "".join(part.get(key) or "" for key in ("reasoning_content", "content", "text") for part in parts)
    finish, usage = choices[-1]["finish_reason"], chunks[-1]["usage"]["completion_tokens"]
    budget = body["max_tokens"] - SPARE
    if SPARE and (budget < usage <= budget + SPARE or (usage, finish) == (budget, "length")):
        ids = send(server, "/v1/token/encode", {"text": text, "add_bos_token": False})[0]["tokens"]
        return {"ids": None, "text": spelt(server, ids[:budget]), "finish": "length"}
    return {"ids": None, "text": text, "finish": finish, "usage": usage}


def generate(server, wave):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        return list(pool.map(lambda request: both_ways(server, request), wave))
'''


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    return _for_tabby(setup, waves) if setup.spec_url else _for_v2(setup, model, spec, waves)


def _for_v2(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    if plans.method_of(spec) not in plans.METHODS:
        return None
    spare = spare_tokens(setup.options)
    target = plans.target_plan(setup, setup.model, (model.context_length or 0) + spare)
    head = constants(
        TARGET=target,
        DRAFTER=spec.model and plans.drafter_plan(target, spec, spec.model),
        ARGUMENTS={
            False: plans.generator_arguments(setup, None),
            True: plans.generator_arguments(setup, spec),
        },
        REVISION=setup.options.get("revision"),
        MODEL_FILES=plans.MODEL_FILES,
        SPARE=spare,
        WAVES=[[plans.job_plan(setup, model, request) for request in wave] for wave in waves],
        RAW_LOGITS=[not request.options and not request.min_tokens for request in waves[-1]],
        COUNTS=[],
    )
    return head + inspect.getsource(driving).partition("\n")[2] + _V2


def _for_tabby(setup: Setup, waves: Sequence[Sequence[Request]]) -> str:
    from ..openai.adapter import DEFAULT_CONCURRENCY

    spare = spare_tokens(setup.options)
    head = constants(
        PLAIN_URL=None if setup.plain_url == setup.spec_url else root_of(setup.plain_url or ""),
        SPEC_URL=root_of(setup.spec_url or ""),
        CONCURRENCY=setup.options.get("concurrency", DEFAULT_CONCURRENCY),
        SPARE=spare,
        WAVES=[[make_body(request, spare, stream=request.stream)[1] for request in wave] for wave in waves],
    )
    return head + CLIENT + _TABBY + BOTH_WAYS

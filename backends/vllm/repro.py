"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence
from typing import Any

from ..repro import constants
from ..values import ModelInfo, Request, Setup, Spec
from . import cpu
from .sampling import NEUTRAL_OPTIONS
from .settings import _WATCHED, RUNNER
from .speculation import speculative_config

#: Defines `prepare_for_cpu()`, for the script that launches a server too.
ON_CPU = (
    constants(CPU_VARIABLES=cpu.VARIABLES)
    + '''

def prepare_for_cpu():
    """Whether this is a CPU build, which needs a few variables before it is imported."""
    import importlib.util
    import pathlib

    package = pathlib.Path((importlib.util.find_spec("vllm") or give_up("There is no vllm.")).origin).parent
    built = [*package.glob("_C_AVX*"), *package.parent.glob("vllm*cpu*.dist-info")]
    plug_in = importlib.util.find_spec("vllm_ascend")
    on_cpu = os.environ.get("VLLM_TARGET_DEVICE", "cpu" if built and not plug_in else "") == "cpu"
    for name, value in ({"VLLM_NO_USAGE_STATS": "1"} | (CPU_VARIABLES if on_cpu else {})).items():
        if name != "GLOO_SOCKET_IFNAME" or os.path.exists("/sys/class/net/lo"):
            os.environ.setdefault(name, value)
    return on_cpu
'''
)
_START = """

def start(speculative):
"""
_ENGINE = '''\
    arguments = (ON_CPU if prepare_for_cpu() else {}) | ARGUMENTS
    import vllm

    known = vllm.EngineArgs.__dataclass_fields__
    arguments |= {key: value for key, value in IF_KNOWN[speculative].items() if key in known}
    return vllm.LLM(**arguments, speculative_config=SPECULATION if speculative else None)


def send(engine, wave, **more):
    import vllm

    params = []
    for request in wave:
        options = {key: value for key, value in request.items() if key != "prompt_token_ids"} | more
        for key, value in options.items():  # structured_outputs takes a StructuredOutputsParams, and so on.
            kind = getattr(vllm.sampling_params, key.title().replace("_", "") + "Params", None)
            options[key] = kind(**value) if kind and isinstance(value, dict) else value
        params.append(vllm.SamplingParams(**options))
    prompts = [{"prompt_token_ids": request["prompt_token_ids"]} for request in wave]
    return engine.generate(prompts, params, use_tqdm=False)


def generate(engine, wave):
    outputs = [result.outputs[0] for result in send(engine, wave)]
    return [{"ids": list(out.token_ids), "text": out.text, "finish": out.finish_reason} for out in outputs]


def decode(engine, ids):
    return engine.get_tokenizer().decode(ids, skip_special_tokens=True)


def counters(engine):
    totals = {metric.name: getattr(metric, "value", None) for metric in engine.get_metrics()}
    return totals["vllm:spec_decode_num_draft_tokens"], totals["vllm:spec_decode_num_accepted_tokens"]


def regrets(engine, request, ids):
    """By the decoding loop up to the first other token, and from there by one pass over the prompt."""
    config, prompt, found = engine.llm_engine.vllm_config.model_config, request["prompt_token_ids"], []
    listed = config.max_logprobs if 0 < config.max_logprobs < 20 else 20
    own = send(engine, [request], logprobs=listed)[0].outputs[0]
    for token, chosen, row in zip(ids, own.token_ids, own.logprobs):
        worst = min(row.values(), key=lambda entry: entry.logprob)
        found.append(row[chosen].logprob - row.get(token, worst).logprob)
        if token != chosen:
            break
    if request.keys() <= LEAVE_LOGITS_ALONE:
        whole = {"prompt_token_ids": (prompt + ids)[: config.max_model_len - 1], "max_tokens": 1}
        rows = send(engine, [whole], prompt_logprobs=1)[0].prompt_logprobs[len(prompt) :]
        forced = [max(e.logprob for e in row.values()) - row[token].logprob for token, row in zip(ids, rows)]
        found += forced[len(found) :]
    return found
'''
_NEUTRAL = ("prompt_token_ids", "max_tokens", "temperature", "stop", "stop_token_ids", "ignore_eos")


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    options = {**setup.options, **({"dtype": setup.dtype} if setup.dtype else {})}
    runner = options.pop(RUNNER, None)
    pins = {name: options.pop(name) for name in _WATCHED if name in options}
    shortened = {"max_model_len": cpu.LONGEST_CONTEXT} if model.context_length == cpu.LONGEST_CONTEXT else {}
    head = constants(
        ARGUMENTS={"model": setup.model, **options, "disable_log_stats": False},
        SPECULATION=speculative_config(spec),
        IF_KNOWN={
            False: pins | {"logprobs_mode": "processed_logprobs"},
            True: pins | {"per_request_spec_decode_metrics": "detailed"},
        },
        WAVES=[[_request(request) for request in wave] for wave in waves],
        ON_CPU={"dtype": "float32", "enforce_eager": True, **shortened},
    )
    choose = "" if runner is None else f'    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "{int(bool(runner))}"\n'
    used = {key for wave in waves for request in wave for key in _request(request)}
    neutral = [key for key in (*_NEUTRAL, "top_p", "top_k", "seed", *NEUTRAL_OPTIONS) if key in used]
    engine = _ENGINE.replace("LEAVE_LOGITS_ALONE", "{" + ", ".join(f'"{key}"' for key in neutral) + "}")
    return head + ON_CPU + _START + choose + engine


def _request(request: Request) -> dict[str, Any]:
    """What is left out has the same value in `SamplingParams`, which ignores a checkpoint's defaults."""
    optional = ("min_tokens", "stop", "stop_token_ids", "ignore_eos", "top_p", "top_k")
    options = dict(request.options)
    if isinstance(bias := options.get("logit_bias"), dict):
        options["logit_bias"] = {int(token_id): float(value) for token_id, value in bias.items()}
    return {
        "prompt_token_ids": request.prompt_ids,
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        **{key: getattr(request, key) for key in optional if getattr(request, key)},
        **({} if request.seed is None else {"seed": request.seed}),
        **options,
    }

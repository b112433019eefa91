"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence
from typing import Any

from ..checkpoint import HUB_OPTIONS
from ..repro import constants
from ..values import DEFAULT_K, ModelInfo, Request, Setup, Spec, stop_ids
from .speculation import _DRAFTER_SETTINGS, method_of

_SORT_OPTIONS = """

def sort_options():
    from transformers import GenerationConfig

    known = vars(GenerationConfig())
    GENERATING.update({key: LOADING.pop(key) for key in list(LOADING) if key in known})
"""
_LOAD = """

def load(name, options):
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, **options)
    loader = transformers.AutoModelForCausalLM
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        loader = getattr(transformers, (config.architectures or [""])[0], loader)
    release = [int(part) for part in transformers.__version__.split(".")[:2]]
    dtype = {"dtype" if release >= [4, 56] else "torch_dtype": getattr(torch, DTYPE, DTYPE)}
    torch.manual_seed(0)
    model = loader.from_pretrained(name, **dtype, **options).eval()
    if "device_map" not in options and model.device.type == "cpu":
        model.to(DEVICE or ("cuda" if torch.cuda.is_available() else "cpu"))
    if model.can_generate():  # Drop the checkpoint's sampling defaults.
        own = model.generation_config
        ids = {key: getattr(own, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
        model.generation_config = transformers.GenerationConfig(**ids)
        model.generation_config.cache_implementation = own.cache_implementation
    return model


def start(speculative):
    from transformers import AutoTokenizer

"""
_START = """\
    engine = {"model": load(MODEL, LOADING), "tokenizer": AutoTokenizer.from_pretrained(MODEL, **HUB)}
    engine["speculation"] = speculation = dict(SPECULATION) if speculative else {}
"""
_DRAFTER = """\
    if speculative:
        speculation["assistant_model"] = drafter = load(DRAFTER, DRAFTER_LOADING)
"""
_DRAFT = """\
        vars(drafter.generation_config).update(DRAFTING)
        if drafter.config.get_text_config().vocab_size != engine["model"].config.get_text_config().vocab_size:
            speculation["tokenizer"] = engine["tokenizer"]
            speculation["assistant_tokenizer"] = AutoTokenizer.from_pretrained(DRAFTER)
"""
_EARLY_EXIT = """\
    if speculative:
        layers = engine["model"].config.get_text_config().num_hidden_layers
        speculation.setdefault("assistant_early_exit", max(layers - 1, 1))
        vars(engine["model"].generation_config).update(DRAFTING)
"""
_GENERATE = '''\
    return engine


def call(engine, request, **more):
    import torch

    arguments = GENERATING | request | engine["speculation"] | more
    if "seed" in arguments:
        torch.manual_seed(arguments.pop("seed"))
    for key in arguments.keys() & {"input_ids", "negative_prompt_ids", "negative_prompt_attention_mask"}:
        arguments[key] = torch.tensor(arguments[key], device=engine["model"].device).reshape(1, -1)
    if "stop_strings" in arguments:
        arguments["tokenizer"] = engine["tokenizer"]
    output = engine["model"].generate(attention_mask=torch.ones_like(arguments["input_ids"]), **arguments)
    return getattr(output, "sequences", output)[0, len(request["input_ids"]) :].tolist()


def as_output(engine, ids):
    known = [token for token in ids if 0 <= token < len(engine["tokenizer"])]
    text = engine["tokenizer"].decode(known, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return {"ids": ids, "text": text, "finish": None}


def decode(engine, ids):
    return as_output(engine, ids)["text"]


def counters(engine):
    """`generate` reports none, so the first call starts to listen to its candidate generator."""
    if "counts" in engine:
        return engine["counts"]
    counts, make = engine.setdefault("counts", [0, 0]), engine["model"]._get_candidate_generator

    def make_counting(*args, **kwargs):
        generator = make(*args, **kwargs)
        update = generator.update_candidate_strategy

        def count(input_ids, scores, matches, *args, **kwargs):
            counts[:] = counts[0] + scores.shape[1] - 1, counts[1] + int(matches)
            return update(input_ids, scores, matches, *args, **kwargs)

        generator.update_candidate_strategy = count
        return generator

    engine["model"]._get_candidate_generator = make_counting
    return counts


def regrets(engine, request, ids):
    """Decode plainly, forcing `ids` and noting how far each is below the best."""
    import torch

    engine["model"] = None  # A fresh one, since `generate` leaves traces in a model.
    engine["model"], found = load(MODEL, LOADING), []

    def force(_, scores):
        if len(found) < len(ids):
            token, best = ids[len(found)], scores.max()
            regret = float(best - scores[0, token])
            # Three steps of the dtype are rounding too, and guidance multiplies them.
            step = float(2 ** best.abs().log2().floor()) * torch.finfo(engine["model"].dtype).eps
            gain = max(2 * abs((GENERATING | request).get("guidance_scale", 1)) - 1, 1)
            found.append(0.0 if regret <= 3 * step * gain else regret)
            scores = torch.full_like(scores, -torch.inf)
            scores[0, token] = 0
        return scores

    call(engine, request, logits_processor=[force])
    return found
'''
_WHOLE = """

def generate(engine, wave):
    return [as_output(engine, call(engine, request)) for request in wave]
"""
_STREAMED = """

class Streamer(list):
    def put(self, ids):
        self += ids.flatten().tolist()

    def end(self):
        pass


def generate(engine, wave):
    outputs = []
    for request in wave:
        streamer = Streamer()
        outputs.append(as_output(engine, call(engine, request, streamer=streamer)))
        outputs[-1]["streamed"] = as_output(engine, streamer[len(request["input_ids"]) :])
    return outputs
"""


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    method, options = method_of(spec), dict(setup.options)
    device = options.pop("device", None)
    hub = {key: options[key] for key in (*HUB_OPTIONS, "trust_remote_code") if key in options}
    values = {"MODEL": setup.model, "DTYPE": setup.dtype or "auto", "DEVICE": device, "LOADING": options}
    values |= {"HUB": hub, "GENERATING": {}, **_speculation(spec)}
    drafting = {"draft": _DRAFTER + _DRAFT, "dflash": _DRAFTER, "early_exit": _EARLY_EXIT}.get(
        method or "", ""
    )
    if spec.model is not None:
        shared = {*hub, "attn_implementation"} - {"revision", "subfolder"}
        values |= {
            "DRAFTER": spec.model,
            "DRAFTER_LOADING": {k: v for k, v in options.items() if k in shared},
        }
    sorts = options.keys() - hub.keys()
    streams = any(request.stream for wave in waves for request in wave)
    return "".join(
        [
            constants(**values, WAVES=[[_arguments(request, model) for request in wave] for wave in waves]),
            _SORT_OPTIONS + _LOAD + "    sort_options()\n" if sorts else _LOAD,
            _START + drafting + _GENERATE,
            _STREAMED if streams else _WHOLE,
        ]
    )


def _speculation(spec: Spec) -> dict[str, Any]:
    method, k = method_of(spec), spec.k or DEFAULT_K
    turn_on: dict[str | None, dict[str, Any]] = {
        "ngram": {"prompt_lookup_num_tokens": k},
        "mtp": {"use_mtp": True},
        "dflash": {"speculation_type": "dflash"},
    }
    arguments = turn_on.get(method, {})
    drafting = {
        "num_assistant_tokens": k,
        "num_assistant_tokens_schedule": "constant",
        "assistant_confidence_threshold": 0,
    }
    for key, value in spec.options.items():
        (drafting if key in _DRAFTER_SETTINGS else arguments)[key] = value
    return {"SPECULATION": arguments} | ({"DRAFTING": drafting} if method in ("draft", "early_exit") else {})


def _arguments(request: Request, model: ModelInfo) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "input_ids": request.prompt_ids,
        "max_new_tokens": request.max_tokens,
        "do_sample": request.temperature > 0,
        "eos_token_id": stop_ids(request, model.vocabulary) or [model.vocabulary.size],
    }
    if request.temperature > 0:
        top_k = max(request.top_k or 0, 0)
        arguments |= {
            "temperature": float(request.temperature),
            "top_p": request.top_p or 1.0,
            "top_k": top_k,
        }
    optional = {
        "min_new_tokens": request.min_tokens or None,
        "stop_strings": request.stop or None,
        "seed": request.seed,
    }
    return (
        arguments
        | {key: value for key, value in optional.items() if value is not None}
        | dict(request.options)
    )

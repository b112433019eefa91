"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence

from ..repro import constants
from ..values import ModelInfo, Request, Setup, Spec
from . import settings, speculation
from .sampling import NEUTRAL_OPTIONS, sampling_fields

_ENGINE = '''

def start(speculative):
    os.environ.update(VARIABLES | os.environ)
    try:
        from tensorrt_llm import LLM, llmapi

        arguments = ARGUMENTS | {"kv_cache_config": llmapi.KvCacheConfig(**ARGUMENTS["kv_cache_config"])}
        config = decoding_config(llmapi) if speculative else None
    except Exception as error:
        give_up(f"This TensorRT-LLM does not take the settings: {error!a}.")
    return {"llm": LLM(**arguments, speculative_config=config), "config": config, "counts": [0, 0]}


def decoding_config(llmapi):
    """Releases differ in the names of the class, of the drafter and of k."""
    classes = {name.lower(): getattr(llmapi, name) for name in dir(llmapi)}
    kind = classes[next((name for name in CLASSES if name in classes), CLASSES[0])]
    fields = dict(SPECULATION)
    if K is not None:
        fields |= dict.fromkeys({"max_draft_len", "num_nextn_predict_layers"} & set(kind.model_fields), K)
    if DRAFTER is not None:
        from huggingface_hub import snapshot_download

        key = "speculative_model" if "speculative_model" in kind.model_fields else "speculative_model_dir"
        fields[key] = os.path.abspath(DRAFTER) if os.path.isdir(DRAFTER) else snapshot_download(DRAFTER)
    return kind(**fields)


def submit(engine, request, **more):
    from tensorrt_llm import SamplingParams, llmapi

    params = json.loads(json.dumps(request["params"]))  # The engine adds to its lists.
    if isinstance(params.get("guided_decoding"), dict):
        params["guided_decoding"] = llmapi.GuidedDecodingParams(**params["guided_decoding"])
    sampling, encode = SamplingParams(**params), engine["llm"].tokenizer.encode
    for key in params.keys() & {"stop", "bad"} if "end_id" in params else ():  # It would not tokenise them.
        words = [params[key]] if isinstance(params[key], str) else params[key] or ()
        setattr(sampling, f"_{key}_word_ids", [encode(word, add_special_tokens=False) for word in words])
    more["streaming"] = request.get("stream", False)
    return engine["llm"].generate_async(request["prompt"], sampling, **more)


def generate(engine, wave):
    outputs = []
    for request, result in [(request, submit(engine, request)) for request in wave]:
        streamed = {"ids": [], "text": ""}
        for part in result if request["stream"] else []:
            streamed["ids"] += part.outputs[0].token_ids_diff
            streamed["text"] += part.outputs[0].text_diff
        out = result.result().outputs[0]
        output = {"ids": list(out.token_ids), "text": out.text, "finish": out.finish_reason}
        outputs.append(output | ({"streamed": streamed} if request["stream"] else {}))
        if engine["config"]:
            # Without totals: each step gives a token of its own, and each but the first has a draft.
            steps, k = result.decoding_iter, engine["config"].max_draft_len or 0
            totals = getattr(result, "spec_dec_totals", (len(out.token_ids) - steps, k * (steps - 1)))
            for place, count in enumerate(reversed(totals or (0, 0))):
                engine["counts"][place] += count
    return outputs


def decode(engine, ids):
    return engine["llm"].tokenizer.decode([token for token in ids if token >= 0], skip_special_tokens=True)


def counters(engine):
    return engine["counts"]


def regrets(engine, request, ids):
    """By one pass over the prompt and the output. Its logits know nothing of penalties."""
    if request["shapes_logits"]:
        return []
    prompt = (request["prompt"] + ids[:-1])[: ARGUMENTS["max_seq_len"] - 1]
    params = {"max_tokens": 1, "temperature": 0, "return_context_logits": True}
    salt = {"cache_salt": "unshared"} if ARGUMENTS["kv_cache_config"]["enable_block_reuse"] else {}
    rows = submit(engine, {"prompt": prompt, "params": params}, **salt).result().context_logits
    if len(rows) != len(prompt):
        give_up("The engine does not give the logits of the whole prompt.")
    rows = rows[len(request["prompt"]) - 1 :].float()
    return [float(row.max() - row[token]) for row, token in zip(rows, ids)]
'''


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    translated = speculation.translate(spec)
    head = constants(
        VARIABLES=settings.VARIABLES,
        ARGUMENTS=settings.engine_arguments(setup, model.context_length or settings.LONGEST_CONTEXT),
        CLASSES=[kind + speculation.SUFFIX.lower() for kind in translated.kinds],
        SPECULATION=translated.fields,
        DRAFTER=translated.drafter,
        K=translated.k,
        WAVES=[
            [
                {
                    "prompt": request.prompt_ids,
                    "params": sampling_fields(request, model.vocabulary),
                    "stream": request.stream,
                    "shapes_logits": bool(
                        request.min_tokens or request.options.keys() - set(NEUTRAL_OPTIONS)
                    ),
                }
                for request in wave
            ]
            for wave in waves
        ],
    )
    return head + _ENGINE

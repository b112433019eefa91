"""The engine's part of the snippet in a bundle's issue.md."""

from typing import Any

from ..checkpoint import HUB_OPTIONS
from ..snippets import Project, Snippet, SnippetJob, torch_models
from ..snippets.filling import Code, call, fill
from ..standalone import FILLED_IN
from . import arguments, speculation

PROJECT = Project(
    name="transformers",
    sections={
        "System Info": "environment",
        "Who can help?": "",
        "Reproduction": "description reproduction log",
        "Expected behavior": "expected",
    },
    reminder="The form asks for the output of `transformers env`, and for whom to tag.",
    methods={"ngram": "prompt lookup decoding", "draft": "assisted generation", "early_exit": "early exit"},
    tests="tests/generation",
    test_decorator="transformers.testing_utils:require_torch",
    recipe=torch_models.RECIPE,
)
BUILD = MODEL = LOADING = DEVICE = TEXT = DRAFTER = DRAFTER_LOADING = ADD_NOISE = DRAFTING = FILLED_IN
PROMPT = SETTINGS = SEED = READING = HAS_STATE = FILLED_IN
# Which options `generate` takes is known only where the engine is installed.
_FOR_LOADING = (*HUB_OPTIONS, "trust_remote_code", "device_map", "quantization_config", "use_kernels")


def _models() -> None:
    import copy

    from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

    if BUILD:
        BUILD
    else:
        model = AutoModelForCausalLM.from_pretrained(MODEL, **LOADING)
        model.generation_config = GenerationConfig()
        if TEXT:
            tokenizer = AutoTokenizer.from_pretrained(MODEL)
    if DEVICE:
        model.to(DEVICE)
    if DRAFTER:
        if BUILD:
            assistant = copy.deepcopy(model)
            if ADD_NOISE:
                ADD_NOISE
        else:
            assistant = AutoModelForCausalLM.from_pretrained(DRAFTER, **DRAFTER_LOADING).to(model.device)
            assistant.generation_config = GenerationConfig()
        assistant.generation_config.update(**DRAFTING)
    elif DRAFTING:
        model.generation_config.update(**DRAFTING)


def _generate(model: Any) -> None:
    import copy

    import torch

    prompt = PROMPT

    def generate(**kwargs: Any) -> Any:
        if SEED is not None:
            torch.manual_seed(SEED)
        if HAS_STATE:
            # A copy, since the rotary embedding keeps its frequencies from one call to the next.
            output = copy.deepcopy(model).generate(torch.tensor([prompt], **DEVICE), **SETTINGS, **kwargs)
        else:
            output = model.generate(torch.tensor([prompt], **DEVICE), **SETTINGS, **kwargs)
        if READING == "logprobs":
            scores = model.compute_transition_scores(output.sequences, output.logits, normalize_logits=True)
            return scores[0].tolist()
        else:
            return output[0, len(prompt) :].tolist()


def snippet(job: SnippetJob) -> Snippet | None:
    setup, request, tiny, plan = job.setup, job.request, job.tiny, speculation.plan(job.spec)
    if job.reading not in ("ids", "logprobs") or (tiny and tiny.head is not None):
        return None
    options = {key: value for key, value in setup.options.items() if key != "device"}
    loading = {k: v for k, v in options.items() if k in _FOR_LOADING or k.endswith("_implementation")}
    loading.pop("cache_implementation", None)
    release = tuple(int(part) for part in job.model.engine_version.split(".")[:2] if part.isdigit())
    dtype = {"dtype" if release >= (4, 56) else "torch_dtype": setup.dtype} if setup.dtype else {}
    settings = {key: value for key, value in options.items() if key not in loading}
    settings |= arguments.for_request(request, job.model.vocabulary)
    prompt, seed = settings.pop("input_ids"), settings.pop("seed", None)
    if tiny and settings["eos_token_id"] == list(job.model.vocabulary.eos_ids):
        del settings["eos_token_id"]
    if request.stop:
        settings["tokenizer"] = Code("tokenizer")
    if job.reading == "logprobs":
        settings |= {"output_logits": True, "return_dict_in_generate": True}
    turned_on = plan["arguments"] | ({"assistant_model": Code("assistant")} if job.spec.model else {})
    if plan["method"] == "early_exit":
        turned_on.setdefault("assistant_early_exit", Code("model.config.num_hidden_layers - 1"))
    calls = [call("generate", {}), call("generate", turned_on)]
    plain, speculative = (
        f"[{each} for _ in range({job.samples})]" if job.samples else each for each in calls
    )
    return Snippet(
        models=fill(
            _models,
            BUILD=tiny and torch_models.build(job, loading | ({} if setup.dtype == "float32" else dtype)),
            MODEL=setup.model,
            LOADING=loading | dtype,
            DEVICE=None if job.device == "cpu" or "device_map" in loading else job.device,
            TEXT=job.needs_text,
            DRAFTER=job.spec.model,
            DRAFTER_LOADING=speculation.drafter_options(loading) | dtype,
            ADD_NOISE=tiny and tiny.drafter_noise and torch_models.add_noise(tiny, "assistant"),
            DRAFTING=plan["drafting"],
        ),
        code=fill(
            _generate,
            PROMPT=prompt,
            DEVICE={} if job.device == "cpu" else {"device": Code("model.device")},
            SETTINGS=settings,
            SEED=seed if request.temperature else None,
            READING=job.reading,
            HAS_STATE=job.model.rope_type == "dynamic",
        ),
        plain=plain,
        speculative=speculative,
    )

"""The engine's part of the snippet in a bundle's issue.md."""

import dataclasses
from typing import Any

from ..snippets import Project, Snippet, SnippetJob
from ..snippets.filling import Code, call, fill
from ..snippets.torch_models import noise_between, without_defaults
from ..standalone import FILLED_IN, Json
from ..values import DEFAULT_K
from . import standalone

PROJECT = Project(
    name="mlx-lm",
    methods={"draft": "speculative decoding"},
    reminder="mlx-lm's form forbids issues that an AI has written. Read it, and put this in your own words.",
    recipe=f"{__name__}:read_recipe",
)
CONFIG = SEED = NOISE = NAME = DRAFTER = DTYPE = PROMPT = SETTINGS = SAMPLER_SEED = FILLED_IN


def _models() -> None:
    import mlx.core as mx
    from mlx_lm import load
    from mlx_lm.models.ARCHITECTURE import Model, ModelArgs

    if CONFIG:
        args = ModelArgs(**CONFIG)

        def tiny_model(noise: float) -> Any:
            # With the default weights, the output would hardly depend on the context.
            def draw(weight: Any) -> Any:
                value, error = mx.random.normal((2, *weight.shape))
                return (1.0 if weight.ndim == 1 else 0.0) + 0.2 * (value + noise * error)

            model = Model(args)
            mx.random.seed(SEED)
            return model.apply(draw).eval()

        model, draft_model = tiny_model(noise=0), tiny_model(noise=NOISE)
    else:
        model, draft_model = load(NAME)[0], load(DRAFTER)[0]
    if DTYPE:
        model.set_dtype(DTYPE)
        draft_model.set_dtype(DTYPE)


def _generate(model: Any) -> None:
    import mlx.core as mx
    from mlx_lm.generate import generate_step, speculative_generate_step
    from mlx_lm.sample_utils import make_logits_processors, make_sampler

    def generate(step: Any, *models: Any, **kwargs: Any) -> Any:
        prompt = mx.array(PROMPT)
        kwargs.update(**SETTINGS)
        if SAMPLER_SEED is not None:
            mx.random.seed(SAMPLER_SEED)
        return [int(token) for token, *_ in step(prompt, *models, **kwargs)]


def snippet(job: SnippetJob) -> Snippet | None:
    request, tiny, dtype = job.request, job.tiny, job.setup.dtype
    if job.reading != "ids" or (tiny and not tiny.model_type.isidentifier()):
        return None
    options, settings = dict(request.options), {"max_tokens": request.max_tokens, **job.setup.options}
    settings.pop("revision", None)
    if bias := options.get("logit_bias"):
        options["logit_bias"] = {int(token_id): value for token_id, value in bias.items()}
    if options:
        settings["logits_processors"] = call("make_logits_processors", options)
    if request.temperature:
        sampler = {"temp": request.temperature, "top_p": request.top_p, "top_k": max(request.top_k or 0, 0)}
        settings["sampler"] = call("make_sampler", {key: value for key, value in sampler.items() if value})
    k = job.spec.k or DEFAULT_K
    calls = [
        "generate(generate_step, model)",
        f"generate(speculative_generate_step, model, draft_model, num_draft_tokens={k})",
    ]
    plain, speculative = (
        f"[{each} for _ in range({job.samples})]" if job.samples else each for each in calls
    )
    is_cast = dtype in ("float16", "bfloat16") or (dtype == "float32" and not tiny)
    models = fill(
        _models,
        ARCHITECTURE=Code(tiny.model_type if tiny else "llama"),
        CONFIG=tiny and tiny.config,
        SEED=tiny and tiny.seed,
        NOISE=tiny and float(f"{tiny.drafter_noise:.1g}"),
        NAME=job.setup.model,
        DRAFTER=job.spec.model,
        DTYPE=Code(f"mx.{dtype}") if is_cast else None,
    )
    seed = request.seed % 2**32 if request.temperature and request.seed is not None else None
    code = fill(_generate, PROMPT=request.prompt_ids, SETTINGS=settings, SAMPLER_SEED=seed)
    return Snippet(models=models, code=code, plain=plain, speculative=speculative)


def read_recipe(folder: str, drafter: str) -> Json:
    """The fields of a `TinyModel`."""
    import numpy
    from mlx.utils import tree_flatten

    models = [standalone.load(name, "float32")[0] for name in (folder, drafter)]
    weights = ({name: numpy.array(w) for name, w in tree_flatten(model.parameters())} for model in models)
    args = models[0].args
    config = without_defaults(dataclasses.asdict(args), lambda settings: type(args)(**settings))
    return {"model_type": type(args).__module__.rpartition(".")[2], "config": config} | noise_between(
        *weights
    )

"""The engine's part of the snippet in a bundle's issue.md."""

from dataclasses import replace
from typing import Any

from ..snippets import Project, Snippet, SnippetJob, server, torch_models
from ..snippets.filling import Code, call, fill, literal
from ..standalone import FILLED_IN, Json
from ..values import Request
from . import bodies, settings

PROJECT = Project(
    name="SGLang",
    title_prefix="[Bug] ",
    sections={
        "Describe the bug": "description expected",
        "Reproduction": "launch reproduction log",
        "Environment": "environment",
    },
    reminder="The form has a checklist, and asks for the output of `python3 -m sglang.check_env`.",
    methods={"ngram": "NGRAM speculative decoding", "draft": "STANDALONE speculative decoding"},
    tests="test/registered/spec",
    recipe=torch_models.RECIPE,
)
ARGUMENTS = SEND = READING = SAMPLES = INDEX = PROMPTS = PARAMS = FILLED_IN


def _generate(outputs: Any) -> None:
    import sglang as sgl

    def generate(**kwargs: Any) -> Any:
        with sgl.Engine(**ARGUMENTS, **kwargs) as engine:
            SEND
        if SAMPLES:
            return [output["output_ids"] for output in outputs]
        elif READING == "ids":
            return outputs[INDEX]["output_ids"]
        else:
            return [outputs[INDEX]["text"], outputs[INDEX]["meta_info"]["finish_reason"]]


def _send(engine: Any) -> None:
    outputs = engine.generate(input_ids=PROMPTS, sampling_params=PARAMS)


def _read(reply: Any) -> Any:
    if READING == "ids":
        return reply["output_ids"]
    else:
        return [reply["text"], reply["meta_info"]["finish_reason"]]


def snippet(job: SnippetJob) -> Snippet | None:
    if job.reading not in ("ids", "reply") or (
        job.tiny and (job.setup.spec_url or job.tiny.head is not None)
    ):
        return None
    if job.setup.spec_url:
        waves = [[{"input_ids": r.prompt_ids, "sampling_params": _params(r)} for r in w] for w in job.waves]
        return server.asking(job, "/generate", waves, fill(_read, READING=job.reading))
    models, model, drafter = torch_models.saved(job)
    arguments = settings.engine_arguments(
        replace(job.setup, model=model), job.model.engine_version, job.setup.env
    )
    arguments |= job.model.changed_defaults
    if job.tiny and not job.needs_text:
        arguments["skip_tokenizer_init"] = True
    sends = []
    for wave in job.waves:
        prompts, params = [request.prompt_ids for request in wave], list(map(_params, wave))
        repeated = Code(f"{literal(prompts)} * {job.samples}") if job.samples else prompts
        sends.append(fill(_send, PROMPTS=repeated, PARAMS=params if wave[1:] else params[0]))
    code = fill(
        _generate,
        ARGUMENTS=arguments,
        SEND=Code("\n".join(sends)),
        READING=job.reading,
        SAMPLES=job.samples,
        INDEX=job.index,
    )
    return Snippet(
        models=models,
        code=code,
        speculative=call("generate", settings.speculation_arguments(replace(job.spec, model=drafter))),
        variables=settings.FOR_DRAFTER if drafter and not job.tiny else {},
        needs_main=True,
    )


def _params(request: Request) -> Json:
    usual = bodies.sampling_params(Request(prompt_ids=(), max_tokens=0, temperature=1.0))
    return {key: value for key, value in bodies.sampling_params(request).items() if value != usual.get(key)}

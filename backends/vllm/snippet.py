"""The engine's part of the snippet in a bundle's issue.md."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..snippets import Project, Snippet, SnippetJob, torch_models
from ..snippets.filling import Code, call, fill, literal
from ..standalone import FILLED_IN
from ..values import Request
from . import cpu, settings
from .sampling import sampling_fields, stepping_fields
from .speculation import speculative_config

PROJECT = Project(
    name="vLLM",
    title_prefix="[Bug]: ",
    sections={
        "Your current environment": "environment",
        "🐛 Describe the bug": "description expected launch reproduction log",
    },
    reminder="The form asks for the output of `vllm collect-env`, and for a search of the existing issues.",
    methods={"ngram": "ngram speculative decoding", "draft": "draft model speculative decoding"},
    tests="tests/v1/e2e",
    recipe=torch_models.RECIPE,
)
ARGUMENTS = SEND = READING = SAMPLES = INDEX = PROMPTS = SEVERAL = PARAMS = NEEDS_ROOM = FILLED_IN
# Of cpu.CPU_VARIABLES, those without which two engines do not start in one script.
_NEEDED_ON_CPU = (
    "VLLM_TARGET_DEVICE",
    "VLLM_CPU_KVCACHE_SPACE",
    "VLLM_CPU_OMP_THREADS_BIND",
    "VLLM_ENABLE_V1_MULTIPROCESSING",
    "TORCHDYNAMO_DISABLE",
    "VLLM_HOST_IP",
    "GLOO_SOCKET_IFNAME",
)


def _generate(outputs: Any) -> None:
    from vllm import LLM, SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    def generate(speculative_config: Any = None) -> Any:
        llm = LLM(**ARGUMENTS, speculative_config=speculative_config)
        SEND
        if NEEDS_ROOM:
            llm.llm_engine.engine_core.shutdown()
        if SAMPLES:
            samples = [output.outputs[0] for output in outputs]
            if READING == "logprobs":
                return [[row[i].logprob for i, row in zip(s.token_ids, s.logprobs)] for s in samples]
            else:
                return [list(sample.token_ids) for sample in samples]
        elif READING == "ids":
            return list(outputs[INDEX].outputs[0].token_ids)
        elif READING == "choices":
            return len(outputs[INDEX].outputs)
        else:
            output = outputs[INDEX].outputs[0]
            if READING == "logprobs":
                return [row[i].logprob for i, row in zip(output.token_ids, output.logprobs)]
            else:
                return [output.text, output.finish_reason]


def _send(llm: Any) -> None:
    params = PARAMS
    if SEVERAL:
        prompts = SEVERAL
        outputs = llm.generate([{"prompt_token_ids": ids} for ids in prompts], params)
    else:
        outputs = llm.generate(PROMPTS, params)


def variables(job: SnippetJob) -> dict[str, str]:
    usual = cpu.default_variables(Path(), {"VLLM_TARGET_DEVICE": "cpu"}) | {"VLLM_TARGET_DEVICE": "cpu"}
    return {name: usual[name] for name in _NEEDED_ON_CPU if name in usual} if job.device == "cpu" else {}


def loading(job: SnippetJob) -> dict[str, Any]:
    """The arguments for a model that the snippet has built."""
    if job.tiny is None:
        return {}
    dummy = {} if job.tiny.head is None else {"load_format": "dummy"}
    return dummy | ({} if job.needs_text else {"skip_tokenizer_init": True})


def snippet(job: SnippetJob) -> Snippet | None:
    if any(stepping_fields(request).keys() - {"stream"} for request in job.requests):
        return None
    models, model, drafter = torch_models.saved(job)
    arguments, own = settings.given_arguments(replace(job.setup, model=model))
    del arguments["disable_log_stats"]
    if job.device == "cpu":
        shortened = job.model.context_length == cpu.LONGEST_CONTEXT
        defaults = settings.ON_CPU | ({"max_model_len": cpu.LONGEST_CONTEXT} if shortened else {})
        arguments |= {key: value for key, value in defaults.items() if key not in arguments}
    arguments |= loading(job)
    sends = []
    for wave in job.waves:
        prompts, params = [{"prompt_token_ids": r.prompt_ids} for r in wave], [_params(r, job) for r in wave]
        repeated = Code(f"{literal(prompts)} * {job.samples}") if job.samples else prompts
        several = [request.prompt_ids for request in wave] if wave[1:] else None
        sends.append(fill(_send, PROMPTS=repeated, SEVERAL=several, PARAMS=params if several else params[0]))
    code = fill(
        _generate,
        ARGUMENTS=arguments,
        SEND=Code("\n".join(sends)),
        READING=job.reading,
        SAMPLES=job.samples,
        INDEX=job.index,
        NEEDS_ROOM=job.device != "cpu",
    )
    return Snippet(
        models=models,
        code=code,
        speculative=f"generate({literal(speculative_config(replace(job.spec, model=drafter)))})",
        variables=variables(job) | own,
        needs_main=job.device != "cpu",
    )


def _params(request: Request, job: SnippetJob) -> Code:
    fields = sampling_fields(request)
    if job.reading == "logprobs":
        fields.setdefault("logprobs", 0)
    if isinstance(bias := fields.get("logit_bias"), dict):
        fields["logit_bias"] = {int(token_id): value for token_id, value in bias.items()}
    if isinstance(grammar := fields.get("structured_outputs"), dict):
        fields["structured_outputs"] = call("StructuredOutputsParams", grammar)
    return call("SamplingParams", fields)

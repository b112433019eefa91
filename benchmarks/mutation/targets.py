"""The code that is mutated, and the setups that reach it."""

import fnmatch
import importlib
import inspect
from collections.abc import Iterator
from types import FunctionType

#: Models and specs. Mistral has a sliding window, whose cache is cropped by other code.
SETUPS = {
    "transformers": ("tiny:llama draft", "tiny:llama ngram", "tiny:mistral draft"),
    "vllm": ("tiny:llama draft", "tiny:llama ngram"),
}
#: By module: functions that are mutated whole.
_WHOLE = {
    "transformers.generation.utils": ("*._assisted_decoding", "_speculative_sampling"),
    "transformers.generation.candidate_generator": ("*",),
    "transformers.cache_utils": ("*.crop", "*.activate_past_recording"),
    "vllm.v1.sample.rejection_sampler": ("*",),
    "vllm.v1.sample.ops.bad_words": ("*_with_drafts",),
    "vllm.v1.sample.logits_processor.builtin": ("*.apply_with_spec_decode",),
    "vllm.v1.sample.sampler": ("*._combine_outputs_with_spec_tokens",),
    "vllm.v1.spec_decode.ngram_proposer": ("*",),
    "vllm.v1.spec_decode.llm_base_proposer": ("*.propose", "*.prepare_*", "*.set_inputs_first_pass"),
    "vllm.v1.core.sched.scheduler": ("*.update_draft_token_ids", "*._update_request_with_output"),
    "vllm.v1.core.sched.utils": ("check_stop",),
    "vllm.v1.worker.gpu_model_runner": ("*._calc_spec_decode_metadata",),
    "vllm.v1.worker.gpu_input_batch": ("*.update_req_spec_token_ids",),
    "vllm.v1.engine.detokenizer": ("BaseIncrementalDetokenizer.update", "check_stop_strings"),
    "vllm.v1.engine.logprobs": ("*._update_sample_logprobs",),
}
#: Of their other functions, the statements that name speculation and the branches under such a test.
_BRANCHES = ("vllm.v1.core.sched.scheduler", "vllm.v1.worker.gpu_model_runner")


def functions(engine: str) -> dict[str, tuple[FunctionType, bool]]:
    """By `file:function`: the function, and whether only its speculative branches are mutated."""
    found = {}
    for module in (name for name in _WHOLE if name.startswith(engine)):
        for function in _defined_in(module):
            whole = any(fnmatch.fnmatchcase(function.__qualname__, pattern) for pattern in _WHOLE[module])
            if whole or module in _BRANCHES:
                found[f"{module.replace('.', '/')}.py:{function.__qualname__}"] = function, not whole
    return found


def _defined_in(name: str) -> Iterator[FunctionType]:
    """Kernels that Triton or Numba compile are not functions, and so are left out."""
    module = importlib.import_module(name)
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    for value in (value for owner in (module, *classes) for value in vars(owner).values()):
        if isinstance(value, FunctionType | staticmethod | classmethod):
            function = inspect.unwrap(value)
            is_own = isinstance(function, FunctionType) and function.__code__.co_filename == module.__file__
            if is_own and "<" not in function.__qualname__:
                yield function

"""The stage that a mutant is in, by its function and line. These labels are model-labelled."""

from fnmatch import fnmatchcase

# By `file:function`. The first that fits counts.
_OF_FUNCTION = {
    "*candidate_generator.py:_prepare_*": "verification",
    "*candidate_generator.py:*": "drafting",
    "*/spec_decode/*": "drafting",
    "*draft_token_ids*": "drafting",
    "*cache_utils.py:*": "rollback",
    "*:_speculative_sampling": "acceptance",
    "*/logits_processor/*": "logits_processing",
    "*/bad_words.py:*": "logits_processing",
    "*.apply_logits_processors": "logits_processing",
    "*._combine_outputs_with_spec_tokens": "logits_processing",
    "*.parse_output": "output",
    "*logprobs*": "output",
    "*/rejection_sampler.py:*": "acceptance",
    "*:check_stop*": "stopping",
    "*._update_request_with_output": "stopping",
    "*:Scheduler.schedule": "verification",
    "*/worker/*": "verification",
}
# For the functions that span several: the last line of each part, in transformers 5.27.1 and vLLM 0.32.0.
_OF_LINE = {
    "GenerationMixin._assisted_decoding": {
        3997: "drafting",
        4000: "rollback",
        4042: "verification",
        4063: "drafting",
        4111: "verification",
        4116: "logits_processing",
        4153: "acceptance",
        4170: "stopping",
        4177: "acceptance",
        4181: "output",
        4191: "rollback",
        4194: "drafting",
        4204: "rollback",
        4253: "output",
        4255: "stopping",
        4256: "verification",
        4298: "output",
    },
    "Scheduler.update_from_output": {2150: "rollback", 2200: "logits_processing", 2500: "output"},
    "BaseIncrementalDetokenizer.update": {133: "output", 160: "stopping"},
}


def true_stage(mutant: str) -> str | None:
    file, function, line, *_ = mutant.split(":")
    if parts := _OF_LINE.get(function):
        return next((stage for last, stage in parts.items() if int(line) <= last), None)
    return next(
        (stage for name, stage in _OF_FUNCTION.items() if fnmatchcase(f"{file}:{function}", name)), None
    )

"""The names in vLLM that the adapter cannot do without."""

from ..surface import Surface

SURFACE = Surface("vLLM", "vllm", checked="0.19 to 0.36")
REQUIRED = (
    "vllm:LLM.reset_prefix_cache(reset_running_requests)",
    "vllm:LLMEngine.add_request",
    "vllm:LLMEngine.abort_request",
    "vllm:LLMEngine.step",
    "vllm:LLM.generate(use_tqdm)",
    "vllm:LLM.get_metrics",
    "vllm:EngineArgs(speculative_config, logprobs_mode, disable_log_stats)",
    "vllm:EngineArgs.create_model_config",
    "vllm:EngineArgs.create_engine_config",
    "vllm:SamplingParams(max_tokens, min_tokens, stop, stop_token_ids, ignore_eos, temperature, top_p, "
    "top_k, min_p, output_kind, seed, n, logprobs, prompt_logprobs, detokenize)",
    "vllm.config:SpeculativeConfig(method, model, num_speculative_tokens)",
    "vllm.exceptions:VLLMValidationError",
    "vllm.platforms:current_platform",
)

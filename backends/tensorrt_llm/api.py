"""The names in TensorRT-LLM that the adapter cannot do without. All else is asked for where it is used."""

from ..surface import Surface

SURFACE = Surface("TensorRT-LLM", "tensorrt_llm", checked="1.0 to the 1.4 release candidates")
REQUIRED = (
    "tensorrt_llm:LLM.generate_async(inputs, sampling_params, streaming)",
    "tensorrt_llm:LLM.shutdown",
    "tensorrt_llm:SamplingParams(max_tokens, min_tokens, temperature, top_k, top_p, seed, stop, "
    "stop_token_ids, include_stop_str_in_output, ignore_eos, end_id, detokenize, return_context_logits)",
    "tensorrt_llm.llmapi:KvCacheConfig(enable_block_reuse, free_gpu_memory_fraction)",
    "tensorrt_llm.llmapi:RequestError",
)

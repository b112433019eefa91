"""The adapter for vLLM's `LLM` API, and what is known of vLLM whichever way it is run."""

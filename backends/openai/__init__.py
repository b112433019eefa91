"""The adapter for OpenAI-compatible servers: those that already run, and vLLM servers that we launch."""

"""ExLlamaV2 in process, and ExLlamaV3 through TabbyAPI."""

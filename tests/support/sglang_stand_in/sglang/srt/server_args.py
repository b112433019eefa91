from dataclasses import dataclass


@dataclass(kw_only=True)
class ServerArgs:
    model_path: str
    dtype: str = "auto"
    device: str = "cuda"
    quantization: str | None = None
    kv_cache_dtype: str = "auto"
    context_length: int | None = None
    attention_backend: str = "flashinfer"
    page_size: int = 1
    chunked_prefill_size: int = 8192
    max_total_tokens: int | None = None
    max_running_requests: int | None = None
    enable_mixed_chunk: bool = False
    disable_overlap_schedule: bool = False
    disable_radix_cache: bool = False
    enable_deterministic_inference: bool = False
    incremental_streaming_output: bool = False
    speculative_algorithm: str | None = None
    speculative_draft_model_path: str | None = None
    speculative_num_steps: int | None = None
    speculative_eagle_topk: int | None = None
    speculative_num_draft_tokens: int | None = None
    speculative_ngram_max_bfs_breadth: int = 10
    speculative_accept_threshold_single: float = 1.0

    def resolve(self, *, old):
        """Makes the silent changes that come with speculation."""
        if self.speculative_algorithm is None:
            return
        name = self.speculative_algorithm.upper()
        self.speculative_algorithm = name = "EAGLE" if name == "NEXTN" else name
        if name not in ("NGRAM", "STANDALONE", "EAGLE", "EAGLE3"):
            raise ValueError(f"No algorithm is called {name}")
        self.max_running_requests = self.max_running_requests or 48
        self.enable_mixed_chunk = False
        self.disable_overlap_schedule |= old or self.device == "cpu"
        if name == "NGRAM":
            self.speculative_num_draft_tokens = self.speculative_num_draft_tokens or 12
        elif self.speculative_num_steps is None:
            assert self.speculative_eagle_topk is self.speculative_num_draft_tokens is None
            self.speculative_num_steps, self.speculative_eagle_topk = 3, 1
        if self.speculative_eagle_topk == 1:
            self.speculative_num_draft_tokens = self.speculative_num_steps + 1

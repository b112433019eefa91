from dataclasses import dataclass


@dataclass(kw_only=True)
class SamplingParams:
    max_new_tokens: int = 128
    min_new_tokens: int = 0
    stop: list | None = None
    stop_token_ids: list | None = None
    ignore_eos: bool = False
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = -1
    min_p: float = 0.0
    sampling_seed: int | None = None
    n: int = 1
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: dict | None = None

    def __post_init__(self):
        if self.top_k < 1 and self.top_k != -1:
            raise ValueError("top_k must be -1 or positive")
        if not 0 < self.top_p <= 1:
            raise ValueError("top_p must be above 0, and 1 at most")

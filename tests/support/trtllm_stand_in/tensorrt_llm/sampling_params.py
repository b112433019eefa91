from dataclasses import dataclass, field

from .release import FIRST


@dataclass(slots=True, kw_only=True)
class SamplingParams:
    end_id: int | None = None
    max_tokens: int = 32
    bad_token_ids: list | None = None
    stop: list | None = None
    stop_token_ids: list | None = None
    include_stop_str_in_output: bool = False
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    temperature: float | None = None
    min_tokens: int | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    return_context_logits: bool = False
    return_generation_logits: bool = False
    return_perf_metrics: bool = False
    ignore_eos: bool = False
    detokenize: bool = True
    skip_special_tokens: bool = True
    _stop_word_ids: list | None = field(default=None, init=False)

    def __post_init__(self):
        if self.top_k is not None and self.top_k < 0:
            raise ValueError(f"require top_k >= 0, got top_k={self.top_k}")

    def _setup(self, tokenizer, eos_ids):
        """Called only while there is no end_id."""
        self.end_id = tokenizer.eos_token_id
        self._stop_word_ids = [tokenizer.encode(stop, add_special_tokens=False) for stop in self.stop or ()]
        if not FIRST:
            self.stop_token_ids = self.stop_token_ids or []
            self.stop_token_ids += sorted(set(eos_ids) - {self.end_id, *self.stop_token_ids})

    def _stops(self):
        if self.stop and self._stop_word_ids is None:
            raise RuntimeError("SamplingParams.stop is not processed by tokenizer")
        ids = [(token, [token]) for token in self.stop_token_ids or ()]
        return ids + list(zip(self.stop or (), self._stop_word_ids or (), strict=True))

    def _is_greedy(self):
        unset = self.top_k is None and self.top_p is None and (FIRST or self.temperature is None)
        return unset or self.top_k == 1 or self.temperature == 0

    def _wants_logits(self):
        return any(
            (self.logprobs, self.prompt_logprobs, self.return_context_logits, self.return_generation_logits)
        )

    def _penalties(self):
        names = ("repetition_penalty", "presence_penalty", "frequency_penalty")
        given = {name: getattr(self, name) for name in names}
        return {name: value for name, value in given.items() if value not in (None, name == names[0])}

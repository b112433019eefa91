import math
import os
from dataclasses import dataclass
from typing import Any

import torch

from specparity.backends import Request
from specparity.backends.reference.decoder import Decoder
from specparity.backends.reference.drafters import ModelDrafter, NgramDrafter
from specparity.backends.reference.faults.catalogue import find_fault
from specparity.backends.reference.faults.fault import Site
from specparity.backends.reference.settings import Settings
from support.draft_overflow import plant_overflow

from . import padded

_PAGE = 256


class ExLlamaV2Sampler:
    @dataclass
    class Settings:
        token_repetition_penalty: float = 1.025
        token_frequency_penalty: float = 0.0
        token_presence_penalty: float = 0.0
        temperature: float = 0.8
        top_k: int = 50
        top_p: float = 0.8
        token_bias: Any = None


@dataclass(eq=False)
class ExLlamaV2DynamicJob:
    input_ids: Any
    max_new_tokens: int
    min_new_tokens: int = 0
    gen_settings: Any = None
    seed: int | None = None
    stop_conditions: Any = ()
    return_logits: bool = False


class ExLlamaV2DynamicGenerator:
    def __init__(
        self,
        model,
        cache,
        tokenizer,
        max_batch_size=None,
        max_chunk_size=None,
        max_q_size=8,
        draft_model=None,
        draft_cache=None,
        num_draft_tokens=4,
        use_ngram_draft=False,
        max_ngram=4,
        max_sampling_threads=16,
        paged=True,
    ):
        assert model.loaded
        assert cache.max_seq_len % _PAGE == 0
        self.model, self.cache, self.tokenizer = model, cache, tokenizer
        self.padded_vocab_size = model.config.vocab_size + 32
        self.max_batch_size = max_batch_size or 256
        self.max_chunk_size = max_chunk_size or model.config.max_input_len
        drafter = NgramDrafter(num_draft_tokens, max_ngram - 1) if use_ngram_draft else None
        if draft_model:
            assert not use_ngram_draft, "a draft model excludes n-gram drafts"
            assert draft_cache.max_seq_len == cache.max_seq_len, "the draft cache has another size"
            assert draft_model.config.max_seq_len >= model.config.max_seq_len, (
                "the draft's context is shorter"
            )
            drafter = ModelDrafter(draft_model.config.reference, model.config.reference, num_draft_tokens)
        assert not drafter or num_draft_tokens <= max_q_size, "num_draft_tokens is over max_q_size"
        settings = Settings(
            prefill_chunk=self.max_chunk_size, block_size=_PAGE, max_batch=max_batch_size or 256
        )
        self._decoder = Decoder(model.config.reference, drafter, settings)
        if drafter and "STAND_IN_FAULT" in os.environ:
            Site(find_fault(os.environ["STAND_IN_FAULT"]), self._decoder)
        if draft_model and "STAND_IN_DRAFT_CACHE" in os.environ:
            plant_overflow(self._decoder, int(os.environ["STAND_IN_DRAFT_CACHE"]))
        append = self._decoder.frontend.append
        self._decoder.frontend.append = lambda row, pick: (row.logits.append(pick.logits), append(row, pick))
        self._jobs, self._steps = {}, None

    def reset_page_table(self):
        self.cache.tokens = []
        self._decoder.prefixes.kept.clear()

    def num_remaining_jobs(self):
        return len(self._jobs)

    def enqueue(self, job):
        if isinstance(job, list):
            return [self.enqueue(each) for each in job]
        prompt, settings = job.input_ids[0].tolist(), job.gen_settings or ExLlamaV2Sampler.Settings()
        pages = math.ceil((len(prompt) + job.max_new_tokens) / _PAGE)
        assert pages * _PAGE <= self.cache.max_seq_len, f"the job needs {pages} pages and cannot be enqueued"
        kinds = ("repetition", "frequency", "presence")
        options = {f"{kind}_penalty": getattr(settings, f"token_{kind}_penalty") for kind in kinds}
        if settings.token_bias is not None:
            options["logit_bias"] = {
                id_: bias for id_, bias in enumerate(settings.token_bias.tolist()) if bias
            }
        request = Request(
            prompt_ids=tuple(prompt),
            # The engine's own shortfall.
            max_tokens=max(job.max_new_tokens - self._decoder.k, 1),
            min_tokens=job.min_new_tokens,
            stop=tuple(stop for stop in job.stop_conditions if isinstance(stop, str)),
            stop_token_ids=tuple(stop for stop in job.stop_conditions if isinstance(stop, int)),
            ignore_eos=True,
            temperature=0 if settings.top_k == 1 else settings.temperature,
            top_k=settings.top_k,
            top_p=settings.top_p or None,
            seed=job.seed,
            options=options,
        )
        row = self._decoder.row(request)
        row.logits, self._jobs[row] = [], job
        return len(self._jobs)

    def iterate(self):
        assert not self.cache.tokens, "the pages were overwritten, and the page table was not reset"
        if self._steps is None:
            self._steps = self._decoder.steps(list(self._jobs))
            return [{"job": job, "stage": "started", "eos": False} for job in self._jobs.values()]
        results = [self._result(row) for row in next(self._steps)]
        if not self._jobs:
            self._steps = None
        return results

    def _result(self, row):
        job, step = self._jobs[row], row.steps[-1]
        result = {"job": job, "stage": "streaming", "eos": bool(row.finish_reason)}
        at_stop_id = row.finish_reason == "stop" and row.output[-1] in row.stop_ids
        end = len(row.output) - at_stop_id
        result |= _tokens(job, row, slice(step.start, end)) | ({"text": step.chunk} if step.chunk else {})
        if at_stop_id:
            result["held"] = _tokens(job, row, slice(end, None))
        if row.finish_reason:
            del self._jobs[row]
            stop = "stop_token" if at_stop_id else "stop_string"
            result["eos_reason"] = stop if row.finish_reason == "stop" else "max_new_tokens"
        if row.finish_reason and self._decoder.drafter:
            counters = row.counters()
            result["accepted_draft_tokens"] = counters.accepted
            result["rejected_draft_tokens"] = counters.drafted - counters.accepted
        return result


def _tokens(job, row, span):
    if not row.output[span]:
        return {}
    logits = {"logits": padded(torch.stack(row.logits[span])[None])} if job.return_logits else {}
    return {"token_ids": torch.tensor([row.output[span]]), **logits}

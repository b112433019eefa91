import asyncio
import functools
import os
import types
from dataclasses import asdict

import torch

from specparity.backends import Request
from specparity.backends.reference.decoder import Decoder
from specparity.backends.reference.drafters import ModelDrafter, NgramDrafter
from specparity.backends.reference.faults.catalogue import find_fault
from specparity.backends.reference.faults.fault import Site
from specparity.backends.reference.model import Model
from specparity.backends.reference.settings import Settings

from ..sampling.sampling_params import SamplingParams
from ..server_args import ServerArgs

_load = functools.cache(Model)
_COUNTERS = ("spec_num_correct_drafts", "spec_num_proposed_drafts", "spec_correct_drafts_histogram")
_OLD_COUNTERS = ("spec_accept_token_num", "spec_draft_token_num", "spec_accept_histogram")
_PENALTIES = ("frequency_penalty", "presence_penalty", "repetition_penalty")


class Engine:
    def __init__(self, **kwargs):
        self._release = os.environ.get("STAND_IN_RELEASE", "1.0.1")
        self._old = self._release == "0.5.9"
        self._args = args = ServerArgs(**kwargs)
        args.resolve(old=self._old)
        self._model = model = _load(args.model_path, "float32", "cpu")
        self._context = args.context_length or model.context_length
        self._k = (args.speculative_num_draft_tokens or 1) - 1
        drafter = NgramDrafter(self._k) if args.speculative_algorithm else None
        if args.speculative_algorithm not in (None, "NGRAM"):
            path = args.speculative_draft_model_path or args.model_path
            drafter = ModelDrafter(_load(path, "float32", "cpu"), model, self._k)
        settings = Settings(
            prefill_chunk=args.chunked_prefill_size,
            prefix_cache=not args.disable_radix_cache,
            max_batch=args.max_running_requests or 2048,
        )
        self._decoder = Decoder(model, drafter, settings)
        if drafter and "STAND_IN_FAULT" in os.environ:
            Site(find_fault(os.environ["STAND_IN_FAULT"]), self._decoder)
        self._decoder.frontend.append = functools.partial(_keep_logits, self._decoder.frontend.append)
        self._waiting = []
        self.tokenizer_manager = types.SimpleNamespace(tokenizer=model.checkpoint.tokenizer)
        self.loop = asyncio.new_event_loop()

    def get_server_info(self):
        return asdict(self._args) | {
            "version": self._release,
            "served_model_name": self._args.model_path,
            "max_req_input_len": self._context - 6,
            "max_total_num_tokens": self._args.max_total_tokens or 100_000,
        }

    def shutdown(self):
        self.loop.close()

    async def async_generate(
        self,
        input_ids,
        sampling_params,
        return_logprob=False,
        logprob_start_len=None,
        top_logprobs_num=None,
        stream=False,
    ):
        row = self._decoder.row(self._request(input_ids, SamplingParams(**sampling_params)))
        row.logits = []
        self._waiting.append(row)
        # Requests that arrive at about the same time share a batch.
        await asyncio.sleep(0.002)
        batch, self._waiting = self._waiting, []
        self._decoder.run(batch)
        meta = self._meta(row)
        if return_logprob:
            meta |= _listing("output", row.logits, row.output, top_logprobs_num)
        if return_logprob and logprob_start_len is not None:
            with torch.no_grad():
                logits = self._model.module(torch.tensor([input_ids])).logits[0]
            start = logprob_start_len
            listed = _listing("input", logits[start:-1], input_ids[start + 1 :], top_logprobs_num)
            own = [(None, input_ids[start], None), *listed["input_token_logprobs"]]
            last = self._model.vocabulary.size - 1
            meta["input_token_logprobs"] = [(value, id_ if id_ < last else 0, None) for value, id_, _ in own]
            meta["input_top_logprobs"] = [None, *listed["input_top_logprobs"]]
        if stream:
            return self._chunks(row, meta)
        return {"text": row.text, "output_ids": row.output, "meta_info": meta}

    def _request(self, input_ids, params):
        args = self._args
        reserved = self._k + 1 if args.speculative_algorithm in ("EAGLE", "EAGLE3") else 0
        if len(input_ids) > self._context - 6 - reserved:
            raise ValueError(f"{len(input_ids)} tokens are over the maximum allowed length")
        if len(input_ids) + params.max_new_tokens + reserved > self._context:
            raise ValueError(f"The request does not fit in the context length of {self._context}")
        # A drafter takes memory from the cache.
        cache = (args.max_total_tokens or 100_000) // (2 if args.speculative_draft_model_path else 1)
        seed = None if args.speculative_algorithm else params.sampling_seed
        if args.enable_deterministic_inference:
            seed = 42 if params.sampling_seed is None else params.sampling_seed
        return Request(
            prompt_ids=tuple(input_ids),
            max_tokens=min(params.max_new_tokens, cache - len(input_ids)),
            min_tokens=params.min_new_tokens,
            stop=tuple(params.stop or ()),
            stop_token_ids=() if params.ignore_eos else tuple(params.stop_token_ids or ()),
            ignore_eos=params.ignore_eos,
            temperature=params.temperature,
            top_p=params.top_p,
            top_k=params.top_k,
            seed=seed,
            options={name: getattr(params, name) for name in _PENALTIES}
            | {"logit_bias": params.logit_bias or {}},
        )

    def _meta(self, row):
        detail = {"length": row.budget} if row.finish_reason == "length" else {"matched": row.output[-1]}
        meta = {"finish_reason": {"type": row.finish_reason, **detail}, "completion_tokens": len(row.output)}
        if self._k and len(row.output) > 1:
            accepted = [step.accepted for step in row.steps]
            histogram = [accepted.count(count) for count in range(max(accepted) + 1)]
            values = (sum(accepted), self._k * len(accepted), histogram)
            meta |= dict(zip(_OLD_COUNTERS if self._old else _COUNTERS, values, strict=True))
            meta["spec_verify_ct"] = len(accepted)
        return meta

    async def _chunks(self, row, meta):
        text, token_ids = "", []
        for step in row.steps:
            if self._args.incremental_streaming_output:
                text, token_ids = "", []
            text += step.chunk
            token_ids += step.tokens
            so_far = meta if step is row.steps[-1] else {"finish_reason": None}
            yield {"text": text, "output_ids": token_ids, "meta_info": so_far}


def _keep_logits(append, row, pick):
    row.logits.append(pick.logits)
    append(row, pick)


def _listing(part, logits, token_ids, count):
    rows = [row.log_softmax(-1) for row in logits]
    best = [zip(*(column.tolist() for column in row.topk(count)), strict=True) for row in rows]
    return {
        f"{part}_token_logprobs": [
            (float(row[id_]), id_, None) for row, id_ in zip(rows, token_ids, strict=False)
        ],
        f"{part}_top_logprobs": [[(logprob, id_, None) for logprob, id_ in pairs] for pairs in best],
    }

import itertools
from pathlib import Path

from .configs import MTPDecodingConfig, TorchLlmArgs
from .release import DEV, FIRST
from .results import RequestOutput

_BLOCK = 32


class RequestError(RuntimeError):
    pass


class LLM:
    def __init__(self, model, **arguments):
        from . import runtime

        for key in arguments.keys() - TorchLlmArgs.model_fields.keys():
            raise ValueError(f"LLM got invalid argument: {key}")
        self.args = args = TorchLlmArgs(model=model, **arguments)
        # `dtype` is taken and not used.
        self._model = target = runtime.Model(model, "auto", "cpu")
        self.tokenizer, self._decode = target.checkpoint.tokenizer, target.checkpoint.decode
        self._config = config = args.speculative_config
        drafter = None
        if isinstance(config, MTPDecodingConfig) and not hasattr(
            target.module.config, "num_nextn_predict_layers"
        ):
            raise RuntimeError("Executor worker returned error") from AttributeError(
                "num_nextn_predict_layers"
            )
        if config and config.drafter:
            assert DEV or Path(config.drafter).is_dir()
            drafter = runtime.ModelDrafter(
                runtime.Model(config.drafter, "auto", "cpu"), target, config.max_draft_len
            )
        elif config:
            drafter = runtime.NgramDrafter(
                config.max_draft_len, getattr(config, "max_matching_ngram_size", 3)
            )
        settings = runtime.Settings(
            max_batch=args.max_batch_size,
            prefill_chunk=args.max_num_tokens,
            prefix_cache=args.kv_cache_config.enable_block_reuse,
        )
        self._decoder = runtime.Decoder(target, drafter, settings)
        self._pending, self._seen, self._dead = [], [], None
        # One generator serves all requests, whatever their seeds.
        self._seeds = itertools.count()

    def _submit(self, inputs, params, streaming, salt=None):
        from .runtime import Request

        if self._dead:
            raise self._dead
        if params.end_id is None:
            params._setup(self.tokenizer, self._model.vocabulary.eos_ids)
        if len(inputs) > self.args.max_num_tokens and not self.args.enable_chunked_prefill:
            raise (RequestError if DEV else ValueError)("The prompt length should not exceed max_num_tokens")
        if FIRST and (params.prompt_logprobs or (params.logprobs or 0) > 1):
            raise ValueError("`prompt_logprobs` is not supported in the PyTorch backend yet")
        heeds = not (self._config and self._config.one_model)
        if DEV and not heeds and (params.min_tokens or params.bad_token_ids):
            raise RequestError(
                "min_length or bad_words is not supported with one-model speculative decoding."
            )
        samples = heeds or DEV or getattr(self._config, "allow_advanced_sampling", False)
        greedy = params._is_greedy() or not samples or not getattr(self.args, "enable_mixed_sampler", True)
        # The first sampler has no temperature, and takes top_p or else top_k.
        temperature = 1 if FIRST else params.temperature or 1
        top_k = None if FIRST and params.top_p is not None else params.top_k
        stops = () if params.ignore_eos and not FIRST else params._stops()
        bias = {"logit_bias": dict.fromkeys(params.bad_token_ids or (), -1e9)}
        row = self._decoder.row(
            Request(
                prompt_ids=tuple(inputs),
                max_tokens=min(params.max_tokens, self.args.max_seq_len - len(inputs)),
                min_tokens=(params.min_tokens or 0) * heeds,
                stop=tuple(word for _, word in stops),
                ignore_eos=True,
                stop_token_ids=() if params.ignore_eos else (params.end_id,),
                temperature=0 if greedy else temperature,
                top_k=top_k,
                top_p=params.top_p,
                seed=next(self._seeds),
                options=(params._penalties() if DEV else {}) | (bias if heeds or DEV else {}),
            )
        )
        row.logits = []
        result = RequestOutput(self, row, params, streaming)
        if (
            not heeds
            and DEV
            and (params._wants_logits() or (params._penalties() and not self._config.enable_penalty))
        ):
            result._error = RequestError(
                "Drop these options from the request, or disable speculative decoding."
            )
        elif not heeds and params._wants_logits():
            result._error = self._dead = RequestError(
                "AssertionError: return_log_probs not implemented for MTPSampler"
            )
        else:
            self._pending.append(result)
            result.context_logits = (
                self._context_logits(inputs, salt) if params.return_context_logits else None
            )
        self._seen.append((salt, list(inputs)))
        return result

    if FIRST:

        def generate_async(self, inputs, sampling_params=None, streaming=False):
            return self._submit(inputs, sampling_params, streaming)

    else:

        def generate_async(self, inputs, sampling_params=None, streaming=False, cache_salt=None):
            return self._submit(inputs, sampling_params, streaming, cache_salt)

    def shutdown(self):
        self._dead = RuntimeError("LLM is shutting down")

    def _context_logits(self, inputs, salt):
        """Row i predicts token i + 1. A reused block has no rows."""
        import torch

        with torch.no_grad():
            rows = self._model.module(torch.tensor([inputs])).logits[0].float()
        cached = any(own == salt and seen[:_BLOCK] == inputs[:_BLOCK] for own, seen in self._seen)
        reused = self.args.kv_cache_config.enable_block_reuse and cached and len(inputs) > _BLOCK
        return rows[_BLOCK * reused :]

    def _run_pending(self):
        pending, self._pending = self._pending, []
        try:
            self._decoder.run([result._row for result in pending])
        except RuntimeError as error:
            self._dead = RequestError(str(error))
            for result in pending:
                result._error = self._dead
